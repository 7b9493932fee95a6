-- uses: store/leases
-- What has become of a flight, for those who wait outside the cache. It changes nothing.
-- args: call, variant; serial; want_value.  Reply: running | value, token, value | over

local record = read_record(args.serial)
if record and not record.size and record.expires > now and is_vouched_for(record) then return reply('running') end

record = args.want_value and outcome_of(args.serial)
local value = record and not record.kind and value_of(record)
if value then return reply('value', record.token, value) end
return reply('over')
