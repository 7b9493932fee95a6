-- uses: store/namespace
-- Tells a local index what has joined its partition, or reads a partition that is too small for one.
-- Vectors and texts go with their entries, so records are not read: fetch.lua vouches for the one served.
-- args: scope, partition; epoch and cursor, the local index's; head_bytes, the most to read of an entry.
-- Reply: the partition's size; then, where it is small: nil, each serial paired with its bytes;
--   for a local index of another epoch: the epoch, the cursor to start from;
--   otherwise: the epoch, new members.

local SMALL, NEWS = 16, '64'

if not read_valid_from() then return reply(0, false, {}) end
local members = namespace .. 'm:' .. args.scope
local start, stop = args.partition .. struct.pack('>I8', valid_from), '(' .. args.partition .. '\255'
local size = call('ZLEXCOUNT', members, '(' .. start, stop)

if size <= SMALL then
  local entries = call('ZRANGEBYLEX', members, '(' .. start, stop)
  for index, member in ipairs(entries) do
    local serial = digits((struct.unpack('>I8', member, #start + 1)))
    entries[index] = {serial, call('GETRANGE', namespace .. 'e:' .. serial, 0, args.head_bytes - 1)}
  end
  return reply(size, false, entries)
end

-- A flush, purge or restart raises valid_from. Where entries outlive a restart, the server tells.
local epoch = args.keep_after_restart and start .. SERVER_ID or start
if epoch ~= args.epoch then return reply(size, epoch, start) end
return reply(size, epoch, call('ZRANGEBYLEX', members, '(' .. args.cursor, stop, 'LIMIT', '0', NEWS))
