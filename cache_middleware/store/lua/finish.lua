-- uses: store/leases
-- Ends a flight. Its value becomes an entry, an outcome for its followers, both or neither.
-- It is safe to send twice.
-- args: as in entries.lua; serial and token, of the lease; refresh, renew;
--   linger, how long an outcome waits for its followers; refusal, why the client keeps no value;
--   source, the entry that matched by meaning; late_tags, those that the body named.
-- ARGV[2]: the value.
-- Reply: followers to wake, the refusal, whether still over the quota, and what is left of the
--   flight for a cached body to depend on: entry | outcome | nil.

local function what_is_left(record)
  return record and (record.fresh and 'entry' or record.is_read and 'outcome') or false
end

local previous = read_record(args.serial)
if previous and previous.size and previous.token == args.token then
  return reply(previous.followers or 0, false, 0, what_is_left(previous))
end

-- A leader that has lost its lease may still store its value, until its successor has.
local flight = previous and not previous.size and is_vouched_for(previous) and previous or nil
local kind, refused, credits = args.kind, args.refusal, args.credits
if flight and flight.token ~= args.token and (kind or refused or args.ttl == 0) then flight = nil end
local followers = flight and flight.followers or 0
if flight and flight.is_enlisted then  -- only a flight carries the tag of its scope
  call('ZREM', namespace .. 't:' .. table.remove(flight.tags), flight.serial)
end

local source = args.source and live_entry(args.source)
if source then
  touch(source)
  credits = source.credits
elseif args.source then
  kind = 'abandoned'  -- invalidated since it was read, perhaps before a follower's call
end

local old_entry = flight and (args.refresh or args.renew)
  and read_record(call('HGET', namespace .. 'c:' .. args.call, args.variant))
if old_entry and args.refresh and not kind then
  replace(old_entry.serial)  -- it is out of date, even if the new value cannot be kept
elseif old_entry and args.renew then
  back_off_renewal(old_entry)
end

local ttl, record, is_over, too_many = args.ttl, nil, false, nil

-- An error never replaces a value that may stand in for it. That value answers in its place.
local stand_in = flight and kind == 'error' and ttl > 0 and not args.refresh
  and stored_entry(call('HGET', namespace .. 'c:' .. args.call, args.variant))
if stand_in and (stand_in.fallback or 0) > now then
  stand_in.renew_at, ttl = math.min(now + ttl, stand_in.fallback), 0
  stand_in.renewable = math.max(stand_in.renewable or 0, stand_in.renew_at)
  write_record(stand_in, stand_in.expires)
end

if flight and kind ~= 'abandoned' then
  local sources_last = lifetime_of_sources()
  if checks > MOST_CHECKS and not sources_last then too_many = 'dependency' end
  local is_current = sources_last and add_late_tags(flight)
  if is_current then
    ttl = math.min(ttl, sources_last)
  else  -- its followers run by themselves, and a body that has read it is out of date too
    kind, ttl, flight.is_read, args.needs, args.foreign = 'rerun', 0, nil, nil, nil
  end
  if ttl > 0 or followers > 0 or flight.is_read then
    record = {serial = flight.serial, task = args.task, call = args.call, variant = args.variant,
      tags = flight.tags, followers = flight.followers, is_read = flight.is_read}
  end
end

local is_wanted = record and kind ~= 'rerun' and (ttl > 0 or followers > 0)
local size = is_wanted and size_of(record)
refused = is_wanted and (refused or refusal(size)) or nil
if refused or not is_wanted then discard_upload() end
if refused and followers == 0 and not record.is_read then record = nil end

if record then
  unpoint(flight, 'f:' .. flight.variant)
  call('ZREM', flights, flight.serial)
  if flight.has_ids then call('UNLINK', namespace .. 'w:' .. flight.serial) end
  local linger = math.max(followers > 0 and args.linger or 0, record.is_read or 0)
  if refused or not is_wanted then
    record.kind = 'rerun'
    is_over = settle(record, '', RECORD_BYTES, 0, linger)
  else
    record.kind, record.credits = kind, credits
    is_over = settle(record, not args.large and ARGV[2], size, ttl, linger)
  end
elseif previous and not previous.size and previous.token == args.token then
  if flight and args.late_tags then write_record(flight, now + 1) end  -- so that its late tags go with it
  drop(args.serial)
end

refused = refused or too_many
if args.kind or args.source then refused = nil end  -- only a value can be missed
args.once = not record and args.token  -- with a record, a repeat has replied above
if not flight and is_purged() then args.quiet = true end
if args.renew then
  if not args.quiet then add(args.task, 'renewals', 1) end
elseif args.source then
  count('semantic_hit', 1, credits)
elseif refused then
  count('uncached', 1, nil, refused)
else
  count('miss', 1)
end
return reply(followers, refused or false, is_over and 1 or 0, what_is_left(record))
