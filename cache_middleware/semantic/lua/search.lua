-- uses: store/space
-- Reads the vectors and texts that a mirror proposes, and what has joined the partition since.
-- They go with their entries, so rows are not read here: fetch.lua vouches for the one that is served.
-- args: scope, partition; epoch and cursor, the mirror's; serials; last, the last byte to read.
-- Reply: the partition's size; then, where it is too small for a mirror: nil, its serials, each one's bytes;
--   for a mirror of another epoch: the epoch, the cursor to start from;
--   otherwise: the epoch, new members, each proposed serial's bytes, empty where it has gone.

local SMALL, NEWS = 16, 64

if not read_floor() then return reply(0, false, {}) end
local members = space .. 'm:' .. args.scope
local start, stop = args.partition .. struct.pack('>I8', floor), '(' .. args.partition .. '\255'
local size = call('ZLEXCOUNT', members, '(' .. start, stop)
local serials, found = args.serials, nil

if size <= SMALL then
  serials = call('ZRANGEBYLEX', members, '(' .. start, stop)
  for index, member in ipairs(serials) do
    serials[index] = digits((struct.unpack('>I8', member, #start + 1)))
  end
  found = reply(size, false, serials)
else
  -- A flush, purge or restart moves the floor. Where entries outlive a restart, the server tells.
  local epoch = args.keep_after_restart and start .. server_id() or start
  if epoch ~= args.epoch then return reply(size, epoch, start) end
  found = reply(size, epoch, call('ZRANGEBYLEX', members, '(' .. args.cursor, stop, 'LIMIT', 0, NEWS))
end

for _, serial in ipairs(serials) do
  found[#found + 1] = call('GETRANGE', space .. 'e:' .. serial, '0', args.last)
end
return found
