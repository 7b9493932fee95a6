-- uses: store/leases
-- Counts followers that were given the value which peek.lua read.
-- args: task, call, variant; serial; followers; once.  Reply: nothing.

if is_repeat() then return reply() end
local record = outcome_of(args.serial)
count('shared', args.followers, record and record.credits)
if record then served(record, args.followers) end
return reply()
