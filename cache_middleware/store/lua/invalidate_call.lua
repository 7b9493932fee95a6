-- uses: store/records
-- One step of dropping a call's entries and flights, under every version and `vary` value.
-- args: call.  Reply: live entries dropped, whether more is left.

local pointers = namespace .. 'c:' .. args.call
local fields = call('HRANDFIELD', pointers, BATCH_RECORDS, 'WITHVALUES')
for index = 1, #fields, 2 do
  if has_dropped_enough() then break end
  drop(fields[index + 1])
  call('HDEL', pointers, fields[index])
end
return reply(dropped.entries, call('EXISTS', pointers))
