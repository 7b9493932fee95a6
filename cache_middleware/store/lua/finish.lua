-- uses: store/leases
-- Ends a flight. Its value becomes an entry, an outcome for its followers, both or neither.
-- args: the key; serial, token; ttl, linger, credits, limits; large; refresh;
--   kind: nil for a value, else error | direct_error | rerun | abandoned;
--   refusal, why the client keeps no value; source, the entry that matched by meaning.
-- ARGV[2]: the value.  Reply: followers to wake, the refusal, whether still over the quota.

local flight = held_flight()
local kind, refused, credits, is_over = args.kind, args.refusal, args.credits, false
local followers = flight and flight.followers or 0
if flight and flight.is_enlisted then  -- only a flight carries the tag of its scope
  call('ZREM', namespace .. 't:' .. table.remove(flight.tags), flight.serial)
end

if args.source then
  local source = live_entry(args.source)
  if source then
    touch(source)
    credits = source.credits
  else
    kind = 'abandoned'  -- invalidated since it was read, perhaps before a follower's call
  end
end

-- Even if the new value cannot be kept, the old one is now known to be out of date.
if args.refresh and flight and not kind then
  local replaced = call('HGET', namespace .. 'c:' .. args.call, args.variant)
  if replaced then drop(replaced) end
end

local is_kept = flight and kind ~= 'abandoned' and (args.ttl > 0 or followers > 0)
if is_kept and not refused then refused = refusal(size_of(flight)) end
if not is_kept or refused then discard_upload() end

if is_kept and (followers > 0 or not refused) then
  local record = {serial = flight.serial, task = args.task, call = args.call, variant = args.variant, tags = flight.tags}
  unpoint(flight, 'f:' .. flight.variant)
  call('ZREM', flights, flight.serial)
  record.followers = flight.followers
  if refused then
    record.kind = 'rerun'
    is_over = settle(record, '', RECORD_BYTES, 0, args.linger)
  else
    record.kind, record.credits = kind, credits
    is_over = settle(record, not args.large and ARGV[2], size_of(record), args.ttl, record.followers and args.linger or 0)
  end
else
  local record = read_record(args.serial)
  if record and not record.size and record.token == args.token then drop(args.serial) end
end

-- Only a value that somebody wanted kept is missed.
if not is_kept or args.kind or args.source then refused = nil end
if not flight and is_purged() then args.quiet = true end
if args.source then
  count('semantic_hit', 1, credits)
elseif refused then
  count('uncached', 1, nil, refused)
else
  count('miss', 1)
end
return reply(followers, refused or false, is_over and 1 or 0)
