-- uses: store/records
-- Keeping a tenant within its quota, and its claim up to date: the bytes that it has reported
-- to fleet_usage.lua, which adds up those of all tenants.
-- args, called `limits` by the scripts that take them: group, max_bytes, max_entries,
--   max_total_bytes. A tenant's own quota replaces them, in the group '' only.

local own_quota

-- The most bytes and the most entries.
local function read_quota()
  own_quota = own_quota or args.group and {} or call('HMGET', namespace .. 'quota', 'bytes', 'entries')
  return math.min(tonumber(own_quota[1]) or args.max_bytes or math.huge, args.max_total_bytes or math.huge),
    tonumber(own_quota[2]) or args.max_entries or math.huge
end

-- A group's bytes, its entries, and the bytes that the fleet has been told of.
local function read_use(group)
  local names = {of_group('bytes', group), of_group('entries', group), of_group('claimed', group)}
  for index = 2, (group or '') == '' and #GROUPS or 0 do  -- `bytes` and `entries` count every group
    names[2 * index], names[2 * index + 1] = 'bytes:' .. GROUPS[index], 'entries:' .. GROUPS[index]
  end
  local use = call('HMGET', catalog, unpack(names))
  local bytes, entries = tonumber(use[1]) or 0, tonumber(use[2]) or 0
  for index = 4, #names, 2 do
    bytes, entries = bytes - (tonumber(use[index]) or 0), entries - (tonumber(use[index + 1]) or 0)
  end
  return math.max(bytes, 0), math.max(entries, 0), tonumber(use[3]) or 0
end

-- For what is nice to have. Before a value is sent, the client makes room for it.
local function server_has_room()
  return not SERVER_IS_FULL
end

-- Code that knows no groups stores a standalone class's record in the group ''. This moves it.
local function move_to_own_group(record)
  for _, group in ipairs(GROUPS) do
    if record.size and record.task == group and not record.group then
      local used = call('ZSCORE', lru, record.serial) or record.serial
      call('ZREM', lru, record.serial)
      record.group = group
      call('ZADD', lru_of(record), used, record.serial)
      keep(lru_of(record), record.expires)
      add_to_group(group, record.size, record.fresh and 1 or 0)
      write_record(record, record.expires)
      return true
    end
  end
end

-- Takes one step towards a smaller group, which now has so many bytes and entries.
local function evict_one(bytes, entries)
  if drop_up_to(expiry, now, 1) then return end
  local group, list = args.group, lru_of(args)
  local oldest = call('ZRANGE', list, 0, 0)[1]
  if not oldest and group then
    call('HDEL', catalog, 'bytes:' .. group, 'entries:' .. group)
    return
  end
  oldest = oldest or call('ZRANGE', expiry, 0, 0)[1]
  if not oldest then  -- the catalog counts records that nothing lists any more
    call('UNLINK', catalog)
    valid_from = nil
    return
  end

  local record, live = read_record(oldest), dropped.entries
  if record and not group and move_to_own_group(record) then
    dropped.work = dropped.work + RECORD_WORK
    return
  end
  drop(oldest)
  if dropped.entries > live then add(record.task, 'evictions', 1) end
  if group and not record then
    -- Code that knows no groups has dropped it, so its size is gone. The average stands in.
    call('ZREM', list, oldest)
    local was_counted = entries > 0 and tonumber(oldest) >= (read_valid_from() or math.huge)
    if was_counted then add_to_group(group, -bytes / entries, -1) end
  end
end

-- Claims a little more than the bytes, so that most writes need not tell the fleet.
local function claim(group, bytes)
  local field = of_group('claimed', group)
  if bytes > 0 then call('HSET', catalog, field, digits(bytes + bytes / 32)) else call('HDEL', catalog, field) end
  must_report = true
end

-- After an invalidation: lowers claims that are far too high, and has a sweep remove an empty catalog.
local function give_back()
  if dropped.bytes == 0 then return end
  for _, group in ipairs(GROUPS) do
    local bytes, _, claimed = read_use(group)
    if bytes < claimed * 0.9 then claim(group, bytes) end
  end
  if call('EXISTS', expiry) == 0 then
    call('HSET', catalog, 'due', digits(now))
    must_report = true
  end
end

-- Evicts from args.group, least recently used first. Returns whether it is still over.
local function evict_down_to(max_bytes, max_entries)
  while true do
    local bytes, entries, claimed = read_use(args.group)
    local is_over = bytes > max_bytes or entries > max_entries
    if not is_over or has_dropped_enough() then
      if bytes > claimed then claim(args.group, bytes) end
      return is_over
    end
    evict_one(bytes, entries)
  end
end
