-- uses: store/base
-- Takes the right to sweep, which lapses by itself. KEYS[1] is the prefix of fleet_usage.lua.
-- args: token; lease, in ms.
-- Reply: nil while another sweep is under way. Otherwise the time, the number of tenants, and
--   whether some of them lack a time for their next visit.

local lock = KEYS[1] .. 'sweeping'
if (call('GET', lock) or args.token) ~= args.token then return false end
call('SET', lock, args.token, 'PX', args.lease)

local tenants = call('ZCOUNT', KEYS[1] .. 'tenants', '-inf', '+inf')
return {read_clock(lock), tenants, tenants == call('ZCOUNT', KEYS[1] .. 'due', '-inf', '+inf') and 0 or 1}
