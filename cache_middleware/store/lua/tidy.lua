-- uses: store/quota
-- One step of a sweep: drops what has expired, lapsed or died, then evicts down to the quota.
-- args: limits; down_to, fewer bytes than the quota; purge, 'first' or 'next', to end every record.
-- Reply: records dropped, live entries among them, whether more is left, whether the tenant is gone.

local NEVER = 2 ^ 53

local has_catalog = call('EXISTS', catalog) == 1
if has_catalog and (args.purge == 'first' or not read_valid_from()) then raise_valid_from() end

local max_bytes, max_entries = read_quota()
local more = drop_up_to(expiry, now) or drop_up_to(flights, args.purge and NEVER or now - LAPSE_GRACE)
  or (has_catalog and drop_up_to(lru, valid_from - 1))
  or evict_down_to(math.min(max_bytes, args.down_to or math.huge), max_entries)

if not more then
  if call('EXISTS', expiry, lru, flights) == 0 then
    -- Within its last serial's millisecond, a new catalog could give out that serial again.
    local is_recent = (tonumber(call('HGET', catalog, 'last')) or 0) >= micros + 1000
    if is_recent then call('PEXPIRE', catalog, 1) else call('UNLINK', catalog) end
  end
  claim(true)
end
local is_gone = call('EXISTS', catalog, stats, namespace .. 'quota') == 0
return reply(dropped.records, dropped.entries, more and 1 or 0, is_gone and 1 or 0)
