-- uses: store/quota
-- One step of tidying a tenant: drops what has expired, lapsed or been ended, then evicts.
-- args: limits; free, bytes to give up even within the quota; purge, 'first' or 'next', to end
--   every record; share, to do only that part of a step's usual work.
-- Reply: records dropped, live entries among them, their bytes, whether more is left.

local NEVER = 2 ^ 53

local has_catalog = call('EXISTS', catalog) == 1
if has_catalog and (args.purge == 'first' or not read_valid_from()) then raise_valid_from() end
dropped.work = MOST_WORK * (1 - (args.share or 1))

local function drop_ended()
  for _, group in ipairs(GROUPS) do
    if drop_up_to(of_group(lru, group), valid_from - 1) then return true end
  end
end

local function evict()
  local max_bytes, max_entries = read_quota()
  if args.free then max_bytes = math.min(max_bytes, read_use(args.group) + dropped.bytes - args.free) end
  return evict_down_to(math.max(max_bytes, 0), max_entries)
end

local function first_score(zset)
  return tonumber(call('ZRANGE', zset, 0, 0, 'WITHSCORES')[2]) or NEVER
end

local function drop_catalog()
  -- Within its last serial's millisecond, a new catalog could give out that serial again.
  local is_recent = (tonumber(call('HGET', catalog, 'last')) or 0) >= micros + 1000
  if is_recent then call('PEXPIRE', catalog, 1) else call('UNLINK', catalog) end
  for _, group in ipairs(GROUPS) do call('UNLINK', of_group(lru, group)) end
  has_catalog = false
end

local more = drop_up_to(expiry, now) or drop_up_to(flights, args.purge and NEVER or now - LAPSE_GRACE)
  or has_catalog and (drop_ended() or evict())

if not more then
  if call('EXISTS', expiry, lru, flights) == 0 then drop_catalog() end
  if has_catalog and call('EXISTS', catalog) == 1 then
    for _, group in ipairs(GROUPS) do claim(group, (read_use(group))) end
    call('HSET', catalog, 'due', digits(math.min(first_score(expiry), first_score(flights) + LAPSE_GRACE)))
    must_report = true
  else
    must_report = call('EXISTS', stats, namespace .. 'quota') == 0 and 'gone' or 'empty'
  end
end
return reply(dropped.records, dropped.entries, dropped.bytes, more and 1 or 0)
