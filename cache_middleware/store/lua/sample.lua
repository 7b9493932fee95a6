-- uses: store/counters
-- Keeps the latest samples of a task's keys with its statistics. See store/changes.py.
-- args: field, most, once.  ARGV[2]: the sample.

if is_purged() or is_repeat() then return reply() end
local samples = unpacked(call('HGET', stats, args.field)) or {}
table.insert(samples, ARGV[2])
if #samples > args.most then table.remove(samples, 1) end
call('HSET', stats, args.field, cmsgpack.pack(samples))
return reply()
