-- uses: store/leases
-- What has become of a flight, for those who wait outside the cache. It changes nothing.
-- args: call, variant; serial; want_value.  Reply: running | value, token, value | over

local row = read_row(args.serial)
if row and not row.size and row.expires > now and is_vouched_for(row) then return reply('running') end

row = args.want_value and outcome_of(args.serial)
local value = row and not row.kind and value_of(row)
if value then return reply('value', row.token, value) end
return reply('over')
