-- uses: store/counters
-- Reads the value of an entry that has matched by meaning.
-- args: serial; task and is_served, to count a hit that no flight will count.
-- Reply: token, value; or nothing where the entry has gone.

local record = live_entry(args.serial)
local value = record and value_of(record)
if not value then return reply() end
if args.is_served then
  touch(record)
  count('semantic_hit', 1, record.credits)
end
return reply(record.token, value)
