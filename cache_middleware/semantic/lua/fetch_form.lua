-- uses: store/answers
-- Reads the latest entry of a partition whose text has a given normal form.
-- args: form, its tag; task and is_served, as for fetch.lua.
-- Reply: as fetch.lua, but with the entry's vector and text first.

local entry = live_entry(call('ZRANGE', namespace .. 't:' .. args.form, -1, -1)[1])
-- An invalidation finds partitions through the index, so only what that lists may answer.
local is_indexed = entry and entry.scope
  and call('ZLEXCOUNT', namespace .. 'm:' .. entry.scope, '(' .. entry.member, '(' .. entry.member .. '\255') > 0
local meaning = is_indexed and call('GET', namespace .. 'e:' .. entry.serial)
local value = meaning and value_of(entry)
if not value then return reply() end
if args.is_served then count_use('semantic_hit', entry) end
local found = answer('semantic_hit', entry, value)
table.insert(found, 2, meaning)
return found
