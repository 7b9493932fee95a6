-- The commonest reply of look.lua, from a few reads and no write: a fresh entry with no chunks, that
-- was not made from other entries. On any doubt or error it returns nothing, and look.lua goes on.
-- It runs ahead of the libraries, whose functions Lua would make anew for each call, and so it
-- repeats the checks of namespace.lua. So does store/known.py.
-- args: call, variant, prepared, as in look.lua; counts_hits, if the caller will count a hit itself.
-- Reply: plain_hit, serial, the packed record, the first serial that counts, the server's id, and
--   then the value; or 1, if that is too large for Lua; or nothing, if the prepared result is stored.
--   Or miss, where a call has no record at all, and its caller could only have hit or followed.

local args, namespace, call = cmsgpack.unpack(ARGV[1]), KEYS[1], redis.call
local serial = args.counts_hits and call('HGET', namespace .. 'c:' .. args.call, args.variant)
if not serial then
  local may_only_look = args.counts_hits and not (args.token or args.fence_digits)
  return may_only_look and call('EXISTS', namespace .. 'c:' .. args.call) == 0 and {false, 'miss'}
end

local fields = call('HMGET', namespace .. 'book', serial, 'floor', 'server')
local packed, valid_from, server = fields[1], fields[2], fields[3]
if not packed or server ~= SERVER_ID and not args.keep_after_restart then return end
local record = cmsgpack.unpack(packed)
if record.kind or record.needs or record.foreign or record.stream or not record.fresh then return end
local began = tonumber(serial)
if began < tonumber(valid_from) then return end
for _, tag in ipairs(record.tags) do
  local scores = call('ZMSCORE', namespace .. 't:' .. tag, serial, 'fence')
  if not scores[1] or (scores[2] and began < tonumber(scores[2])) then return end
end

-- The value's key expires with the record, so it can stand in for the clock.
local key = namespace .. 'v:' .. record.token
if record.fresh < record.expires and record.expires - call('PTTL', key) >= record.fresh then return end

local prepared = args.prepared and args.prepared[1] == record.token and args.prepared
if not (prepared or record.large) then
  local value = call('GET', key)
  return value and {false, 'plain_hit', serial, packed, valid_from, SERVER_ID, value}
end
if call('EXISTS', key) == 0 then return end
if not prepared then return {false, 'plain_hit', serial, packed, valid_from, SERVER_ID, 1} end
call('SET', prepared[2], ARGV[2], unpack(prepared[3]))
return {false, 'plain_hit', serial, packed, valid_from, SERVER_ID}
