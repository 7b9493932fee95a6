-- uses: store/entries
-- A flight's record also holds: token, of the attempt that has the lease; expires, the lease's end;
-- leader and attempt, for a queued call; backing_off; followers, still to be served.

local function extend(record, moment)
  record.expires = math.max(record.expires or 0, moment)
  call('ZADD', flights, digits(record.expires), record.serial)
  write_record(record, record.expires + LAPSE_GRACE)
end

-- The flight args.serial, while args.token holds its lease and nothing has fenced it.
local function held_flight()
  local record = read_record(args.serial)
  if not record or record.size or record.token ~= args.token then return nil end
  if record.expires > now and is_vouched_for(record) then return record end
end

-- What the flight of this serial left for its followers.
local function outcome_of(serial)
  local record = read_record(serial)
  if record and record.size and record.expires > now and record.call == args.call
    and record.variant == args.variant and is_vouched_for(record) then return record end
end

-- An outcome lingers for its followers only: once the last is served, it need not.
local function served(record, followers)
  if not record.followers then return end
  record.followers = record.followers > followers and record.followers - followers or nil
  if not record.followers then
    if not record.fresh and not record.large then return drop(record.serial) end
    record.expires = math.min(record.expires, math.max(record.fresh or 0, now + (record.large and 2000 or 1)))
  end
  schedule(record)
end
