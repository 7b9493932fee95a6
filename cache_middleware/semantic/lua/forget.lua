-- uses: store/records
-- One step of dropping entries of a scope: those listed, or else a whole partition.
-- args: scope; serials, or partition and one serial to spare.
-- Reply: live entries dropped, whether more is left.

if args.serials then
  for _, serial in ipairs(args.serials) do
    if not drop(serial) then call('UNLINK', namespace .. 'e:' .. serial) end
  end
  return reply(dropped.entries, 0)
end

local members = namespace .. 'm:' .. args.scope
local batch = call('ZRANGEBYLEX', members, '(' .. args.partition, '(' .. args.partition .. '\255',
  'LIMIT', 0, BATCH_RECORDS)
for _, member in ipairs(batch) do
  if has_dropped_enough() then break end
  local serial = digits((struct.unpack('>I8', member, #args.partition + 9)))
  if serial ~= args.spare then
    drop(serial)
    call('ZREM', members, member)
  end
end
return reply(dropped.entries, dropped.records > 0 and 1 or 0)
