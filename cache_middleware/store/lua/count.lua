-- uses: store/counters
-- Counts what no other script saw.
-- args: task; outcome, amount, credits, reason; counters, which are added as they are.

-- Counters are named after models, which a task's caller may choose freely.
local MAX_COUNTERS = 5000

if args.outcome then count(args.outcome, args.amount, args.credits, args.reason) end
for counter, amount in pairs(args.counters or {}) do
  if call('HLEN', stats) < MAX_COUNTERS or call('HEXISTS', stats, args.task .. '\31' .. counter) == 1 then
    add(args.task, counter, amount)
  end
end
return reply()
