-- uses: store/quota
-- Giving a row its value. ARGV[2] is the value, unless the client has uploaded it (args.large).
-- With args.scope and args.partition, ARGV[3] is what lets it be found by meaning.

-- What a row costs in Redis besides its value, as measured.
local ROW_BYTES, TAG_BYTES, MEANING_BYTES = 900, 150, 500
local SKETCH_BYTES = 36

local function discard_upload()
  if args.large then call('UNLINK', space .. 'v:' .. args.token) end
end

-- The reason why this value cannot be kept, if there is one.
local function refusal(size)
  local max_bytes, max_entries = read_quota()
  if size > max_bytes or (args.ttl > 0 and max_entries == 0) then return 'over_quota' end
  if not server_has_room(args.large and 0 or size) then return 'server_full' end
end

local function size_of(row)
  local meaning = args.scope and #ARGV[3] + MEANING_BYTES or 0
  return (args.large or #ARGV[2]) + ROW_BYTES + TAG_BYTES * #row.tags + meaning
end

-- Members sort by the stamp of their storing, so the index is also the log that mirrors follow.
local function index_by_meaning(row)
  local members = space .. 'm:' .. args.scope
  row.scope, row.member = args.scope, args.partition .. struct.pack('>I8', next_serial())
  call('ZADD', members, 0, row.member .. struct.pack('>I8', row.serial) .. ARGV[3]:sub(1, SKETCH_BYTES))
  keep(members, row.fresh)
  call('SET', space .. 'e:' .. row.serial, ARGV[3]:sub(SKETCH_BYTES + 1), 'PXAT', digits(row.fresh))
  -- Members below the floor may have lost their rows, and nothing else would remove them.
  local dead = call('ZRANGEBYLEX', members, '(' .. args.partition,
    '(' .. args.partition .. struct.pack('>I8', floor), 'LIMIT', 0, 2)
  if dead[1] then call('ZREM', members, unpack(dead)) end
end

local function schedule(row)
  call('ZADD', expiry, digits(row.expires), row.serial)
  call('PEXPIREAT', space .. 'v:' .. row.token, digits(row.expires))
  write_row(row, row.expires)
end

-- Keeps the row as an entry for `ttl`, if any, and at least for `linger`. Returns whether the
-- tenant is still over its quota.
local function settle(row, value, size, ttl, linger)
  row.token, row.size, row.expires = args.token, size, now + math.max(ttl, linger)
  if value then call('SET', space .. 'v:' .. row.token, value) else row.large = true end
  if ttl > 0 then
    local pointers = space .. 'c:' .. row.call
    local previous = call('HGET', pointers, row.variant)
    if previous then drop(previous) end
    row.fresh = now + ttl
    call('HSET', pointers, row.variant, row.serial)
    call('HINCRBY', book, 'entries', 1)
    if args.scope then index_by_meaning(row) end
  end
  call('HINCRBY', book, 'bytes', digits(size))
  call('ZADD', lru, digits(math.max(micros, floor)), row.serial)
  schedule(row)

  drop_up_to(expiry, now, 4)  -- more than one a write, so that memory holds without beat
  local is_over = evict_down_to(read_quota())
  claim()
  return is_over
end
