-- uses: store/base
-- Gives a time for a sweep's visit to tenants that were listed by code which sets none.
-- KEYS[1] is the prefix of fleet_usage.lua.
-- args: first and last, ranks in the list of tenants.  Reply: nothing.

local due, scored = KEYS[1] .. 'due', {}
for index, id in ipairs(call('ZRANGE', KEYS[1] .. 'tenants', args.first, args.last)) do
  scored[2 * index - 1], scored[2 * index] = '0', id
end
if scored[1] then call('ZADD', due, 'NX', unpack(scored)) end
call('PEXPIRE', due, WEEK)
