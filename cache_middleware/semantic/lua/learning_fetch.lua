-- uses: semantic/learning store/answers
-- Reads the value of the entry that the examples propose.
-- args: as for learned_source; task; counter, where it is served.
-- Reply: as fetch.lua.

local entry = learned_source()
local value = entry and value_of(entry)
if not value then return reply() end
if args.counter then
  add(args.task, args.counter, 1)
  -- Which calls it has answered is not kept, so from now on any invalidation in its scope drops it,
  -- and with it whatever was made from it.
  if entry.tags[#entry.tags] ~= args.scope then
    table.insert(entry.tags, args.scope)
    call('ZADD', namespace .. 't:' .. args.scope, entry.serial, entry.serial)
    write_record(entry, entry.expires)
  end
end
return answer('semantic_hit', entry, value)
