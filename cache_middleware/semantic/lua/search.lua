-- uses: store/space
-- Reads the entries that a mirror proposes, and what has joined the partition since it looked.
-- args: scope, partition; epoch and cursor, the mirror's; serials; head, bytes to read of each.
-- Reply for a small partition, which needs no mirror: its size, nil, nil, then every entry.
--   For a mirror of another epoch: the size, the epoch, the cursor to start from.
--   Otherwise: the size, the epoch, new members, then each proposed entry, or nil if it is dead.
-- An entry is its serial, its call and the head of its vector and text, in one string.

local SMALL, NEWS = 16, 64

if not read_floor() then return reply(0, false, false) end
local members = space .. 'm:' .. args.scope
local start, stop = args.partition .. struct.pack('>I8', floor), '(' .. args.partition .. '\255'
local size = call('ZLEXCOUNT', members, '(' .. start, stop)
local serials, found = args.serials, reply(size, false, false)

if size <= SMALL then
  serials = call('ZRANGEBYLEX', members, '(' .. start, stop)
  for index, member in ipairs(serials) do serials[index] = struct.unpack('>I8', member, #start + 1) end
else
  -- A flush, purge or restart moves the floor. Where entries outlive a restart, the server tells.
  found[3] = args.keep_after_restart and start .. server_id() or start
  if found[3] ~= args.epoch then return reply(size, found[3], start) end
  found[4] = call('ZRANGEBYLEX', members, '(' .. args.cursor, stop, 'LIMIT', 0, NEWS)
end

for _, serial in ipairs(serials) do
  local row = live_entry(digits(serial))
  local head = row and call('GETRANGE', space .. 'e:' .. row.serial, 0, args.head - 1) or ''
  found[#found + 1] = head ~= '' and struct.pack('>I8', serial) .. row.call .. head
end
return found
