-- uses: store/answers
-- Reads the value of an entry that has matched by meaning.
-- args: serial; task and is_served, to count a hit that no flight will count.
-- Reply: semantic_hit, as in store/lua/answers.lua; or nothing where the entry has gone.

local entry = live_entry(args.serial)
local value = entry and value_of(entry)
if not value then return reply() end
if args.is_served then count_use('semantic_hit', entry) end
return answer('semantic_hit', entry, value)
