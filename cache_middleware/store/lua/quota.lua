-- uses: store/records
-- A tenant's quota, the server's own limit, and the tenant's claim on the fleet's total.

local quota
local function read_quota()
  quota = quota or call('HMGET', namespace .. 'quota', 'bytes', 'entries')
  return math.min(tonumber(quota[1]) or args.max_bytes, args.max_total_bytes),
    tonumber(quota[2]) or args.max_entries or math.huge
end

local function read_use()
  local use = call('HMGET', catalog, 'bytes', 'entries', 'claimed')
  return tonumber(use[1]) or 0, tonumber(use[2]) or 0, tonumber(use[3]) or 0
end

-- For what is nice to have. Before a value is sent, the client makes room for it.
local function server_has_room()
  return not SERVER_IS_FULL
end

-- Evicts, least recently used first. Returns whether the tenant is still over.
local function evict_down_to(max_bytes, max_entries)
  while true do
    local bytes, entries = read_use()
    if bytes <= max_bytes and entries <= max_entries then return false end
    if has_dropped_enough() then return true end
    local oldest = call('ZRANGEBYSCORE', expiry, '-inf', digits(now), 'LIMIT', 0, 1)[1]
      or call('ZRANGE', lru, 0, 0)[1] or call('ZRANGE', expiry, 0, 0)[1]
    if not oldest then  -- the catalog counts records that nothing lists any more
      call('UNLINK', catalog)
      valid_from = nil
      return false
    end
    local live = dropped.entries
    local record = drop(oldest)
    if dropped.entries > live then add(record.task, 'evictions', 1) end
  end
end

-- The usage may be on another shard, so the client carries the claim there. Claiming a little
-- ahead spares most writes that trip.
local function claim(always)
  local bytes, _, claimed = read_use()
  if always or bytes > claimed then
    report = bytes + math.floor(bytes / 32)
    if call('EXISTS', catalog) == 1 then call('HSET', catalog, 'claimed', digits(report)) end
  end
end
