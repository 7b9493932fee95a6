-- uses: store/entries
-- Flights, and what they leave for their followers. A flight's record also holds:
--
--   token            of the run that has the lease
--   expires          the end of the lease
--   deadline         when the run counts as hung; has_limit, if a time limit set it
--   term             how many leaders have been replaced
--   leader, attempt  the id and the retry count of a queued call
--   batch            names the run that leads it among many
--   followers        how many are still to be served
--   has_ids          some of them are listed under w:<serial>
--   live             the token of the chunks that they may read now
--   backing_off, is_refresh
--   is_read          a cached body is waiting for the value, and may depend on this record
--                    for so many ms

local function extend(flight, moment)
  flight.expires = math.max(flight.expires or 0, moment)
  call('ZADD', flights, digits(flight.expires), flight.serial)
  write_record(flight, flight.expires + LAPSE_GRACE)
  if flight.has_ids then keep(namespace .. 'w:' .. flight.serial, flight.expires + LAPSE_GRACE) end
end

-- The flight of this serial, unless it has ended or been invalidated. Its lease may have lapsed.
local function open_flight(serial)
  local record = read_record(serial)
  return record and not record.size and is_vouched_for(record) and record or nil
end

local function is_overdue(flight)
  return (flight.deadline or math.huge) <= now
end

-- Whether a flight's leader is still worth waiting for.
local function is_running(flight)
  return flight.expires > now and not is_overdue(flight)
end

-- What the flight of this serial left for the followers of args.call and args.variant.
local function outcome_of(serial)
  local record = read_record(serial)
  if record and record.size and record.expires > now and record.call == args.call
    and record.variant == args.variant and is_vouched_for(record) then return record end
end

-- Notes that followers have their answer. An outcome is kept for them only: once the last is served, it can go.
local function served(record, followers)
  if not record.followers then return end
  record.followers = record.followers > followers and record.followers - followers or nil
  if not (record.followers or record.is_read) then
    if not record.fresh and not record.large then return drop(record.serial) end
    local download_ends = now + (record.large and DOWNLOAD_GRACE or 1)
    record.expires = math.min(record.expires, math.max(useful_until(record), download_ends))
  end
  schedule(record)
end

-- Holds back the next renewal of a stale entry: for a second at first, and at most a minute.
local function back_off_renewal(entry)
  entry.renew_at = now + math.min(1000 * 2 ^ ((entry.renewals or 1) - 1), 60000)
  write_record(entry, entry.expires)
end
