-- uses: store/base store/groups
-- Takes tenants' reports into the fleet's lists, below the prefix in KEYS[1].
--
--   tenants          zset  tenant id by the time of its last report
--   due              zset  tenant id by the time when a sweep should visit it
--   claims[:<group>] zset  tenant id by its bytes; `total` by minus their sum, so that it sorts first
--
-- args: reports, each {tenant id, report}, as `reply` in namespace.lua makes them;
--   group, max_total_bytes.
-- Reply: nil; or, where the group's total is over: by how much, its largest tenant, and a tenant
--   that is due, whose claim may be too high.

local tenants, due, claims = KEYS[1] .. 'tenants', KEYS[1] .. 'due', KEYS[1] .. 'claims'
local now = read_clock(tenants)
-- Even an idle tenant is visited daily, which keeps it listed for as long as it has anything.
local LATEST_VISIT = now + WEEK / 7

local function set_claim(list, id, bytes)
  local before = tonumber(call('ZSCORE', list, id)) or 0
  if bytes == before then return end
  if bytes > 0 then call('ZADD', list, digits(bytes), id) else call('ZREM', list, id) end
  if tonumber(call('ZINCRBY', list, digits(before - bytes), 'total')) == 0 then call('UNLINK', list) end
end

for _, each in ipairs(args.reports) do
  local id, report = each[1], cmsgpack.unpack(each[2])
  for index, group in ipairs(GROUPS) do set_claim(of_group(claims, group), id, report.claims[index] or 0) end
  if report.is_gone then
    call('ZREM', tenants, id)
    call('ZREM', due, id)
  else
    call('ZADD', tenants, digits(now), id)
    call('ZADD', due, digits(math.min(report.due or LATEST_VISIT, LATEST_VISIT)), id)
  end
end

-- Without sweeps, this is what takes tenants that have gone off the lists.
for _, id in ipairs(call('ZRANGEBYSCORE', tenants, '-inf', digits(now - WEEK), 'LIMIT', 0, 4)) do
  local has_claim = false
  for _, group in ipairs(GROUPS) do has_claim = has_claim or call('ZSCORE', of_group(claims, group), id) end
  if has_claim then
    call('ZADD', tenants, digits(now), id)
  else
    call('ZREM', tenants, id)
    call('ZREM', due, id)
  end
end
call('PEXPIRE', tenants, WEEK)
call('PEXPIRE', due, WEEK)
for _, group in ipairs(GROUPS) do call('PEXPIRE', of_group(claims, group), WEEK) end

local list = of_group(claims, args.group)
local over = -(tonumber(call('ZSCORE', list, 'total')) or 0) - args.max_total_bytes
if over <= 0 then return false end
local overdue = call('ZRANGEBYSCORE', due, '-inf', digits(now), 'LIMIT', 0, 1)
return {over, call('ZRANGE', list, -1, -1)[1], overdue[1] or false}
