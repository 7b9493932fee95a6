-- uses: store/quota store/fences
-- One step of dropping a call's entries and flights, under every version and `vary` value.
-- args: call; signature and task_tag, where the call's name depends on the task's parameters;
--   task and fence_digits, where users store the entries: see fences.lua.
-- Reply: live entries dropped, whether more is left, and whether code with another signature has
--   records of the task, among which this call cannot be named.

if args.fence_digits then raise_mark() end
local pointers = namespace .. 'c:' .. args.call
local fields = call('HRANDFIELD', pointers, BATCH_RECORDS, 'WITHVALUES')
for index = 1, #fields, 2 do
  if has_dropped_enough() then break end
  drop(fields[index + 1])
  call('HDEL', pointers, fields[index])
end
give_back()
local signature = args.signature and call('HGET', catalog, 'sig:' .. args.task_tag)
local is_mixed = signature and signature ~= args.signature
return reply(dropped.entries, call('EXISTS', pointers), is_mixed and 1 or 0)
