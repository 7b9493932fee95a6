-- uses: store/base
-- Records what one tenant claims of the fleet's total, below the prefix in KEYS[1].
--
--   tenants  zset  tenant id by the time of its last report
--   claims   zset  tenant id by its bytes; `total` by minus their sum, so that it sorts first
--
-- args: id, bytes, max_total_bytes; gone, to forget the tenant.
-- Reply, where the total is over: by how much, the largest tenant and its claim, and a tenant
-- whose claim may be out of date.

local tenants, claims = KEYS[1] .. 'tenants', KEYS[1] .. 'claims'
local now = read_clock(tenants)
local STALE_AFTER = 5000

local before = tonumber(call('ZSCORE', claims, args.id)) or 0
local total = -call('ZINCRBY', claims, digits(before - args.bytes), 'total')
if args.bytes > 0 then call('ZADD', claims, digits(args.bytes), args.id) else call('ZREM', claims, args.id) end
if total == 0 then call('UNLINK', claims) end

if args.gone then call('ZREM', tenants, args.id) else call('ZADD', tenants, digits(now), args.id) end
for _, id in ipairs(call('ZRANGEBYSCORE', tenants, '-inf', digits(now - WEEK), 'LIMIT', 0, 4)) do
  if call('ZSCORE', claims, id) then call('ZADD', tenants, digits(now - STALE_AFTER), id) else call('ZREM', tenants, id) end
end
call('PEXPIRE', tenants, WEEK)
call('PEXPIRE', claims, WEEK)

if total <= args.max_total_bytes then return false end
local largest = call('ZRANGE', claims, -1, -1, 'WITHSCORES')
local stale = call('ZRANGEBYSCORE', tenants, '-inf', digits(now - STALE_AFTER), 'LIMIT', 0, 1)
return {total - args.max_total_bytes, largest[1], tonumber(largest[2]), stale[1] or false}
