-- uses: store/counters
-- Reads the value of an entry that has matched by meaning.
-- args: serial; task and is_served, to count a hit that no flight will count.
-- Reply: token, value; or nothing where the entry has gone.

local row = live_entry(args.serial)
local value = row and value_of(row)
if not value then return reply() end
if args.is_served then
  touch(row)
  count('semantic_hit', 1, row.credits)
end
return reply(row.token, value)
