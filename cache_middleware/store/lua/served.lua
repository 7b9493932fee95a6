-- uses: store/leases
-- Counts followers that were given the value which peek.lua read.
-- args: task, call, variant; serial; followers.

local row = outcome_of(args.serial)
count('shared', args.followers, row and row.credits)
if row then served(row, args.followers) end
return reply()
