-- uses: store/counters
-- Counts what no other script saw.
-- args: task; once; outcome, amount, credits, reason; counters, which are added as they are;
--   leads, if the caller is within a flight, which a purge may have ended.
-- Reply: nothing.

if args.leads and is_purged() then return reply() end
if args.outcome then count(args.outcome, args.amount, args.credits, args.reason) end
for counter, amount in pairs(args.counters or {}) do add(args.task, counter, amount) end
return reply()
