-- uses: store/quota
-- Giving a record its value, which makes it an entry, or an outcome for a flight's followers.
-- args: the key; limits; token; ttl; large, the size of a value that the client has uploaded;
--   used, entries that were hit and must not be evicted first; the rest as in the fields below.
-- ARGV[2]: the value, unless it is large.
-- ARGV[3]: with args.scope and args.partition, what lets it be found by meaning.
--
--   token, large, size    names the value's key; too large for Lua; its bytes in the quota
--   fresh                 until when it is a hit; an outcome has none
--   renewable, fallback   until when it may answer stale: while it is renewed, or after an error
--   kind                  what it holds in place of a value: see `Kind` in store/leases.py
--   needs, foreign, last  the records that it was made from: here, elsewhere, and the last one read
--   credits, span         what a hit saves; the trace of its run
--   scope, member         its place in m:<scope>
--   stream, chunks        its run's chunks, and their record
--   group                 see groups.lua

-- What Redis spends on a record besides its value and its packed self, as measured: on its keys
-- and its places in lists; on a tag that is new, or has few or many records; on its meaning.
local RECORD_BYTES, TAG_BYTES, SMALL_TAG_BYTES, LARGE_TAG_BYTES, MEANING_BYTES = 760, 230, 22, 105, 420
local SMALL_TAG = 128  -- up to this, Redis packs a sorted set
local SKETCH_BYTES = 36
local CHUNK_LINGER = 600000  -- for a caller that has its result, and has yet to read the chunks
local DOWNLOAD_GRACE = 2000  -- for a caller that is about to fetch a large value

local function discard_upload()
  if args.large then call('UNLINK', namespace .. 'v:' .. args.token) end
end

local function chunks_of(stream)
  return read_record(call('LINDEX', namespace .. 'v:' .. stream[3], -1))
end

-- The reason why this value cannot be kept, if there is one.
local function refusal(size)
  local max_bytes, max_entries = read_quota()
  local chunks = args.stream and not args.source and chunks_of(args.stream)
  if chunks then size = size + chunks.size end
  if size > max_bytes or (args.ttl > 0 and max_entries == 0) then return 'over_quota' end
end

-- Redis's allocator rounds each string up, to one of four sizes in each doubling.
local function allocated(length)
  local step = 2 ^ math.max(math.floor(math.log(length + 9) / math.log(2)) - 2, 4)
  return math.ceil((length + 10) / step) * step
end

-- The bytes that a record will take in Redis.
local function size_of(record)
  local size = RECORD_BYTES + allocated(args.large or #ARGV[2])
  if args.scope then size = size + MEANING_BYTES + allocated(#ARGV[3]) end
  for _, tag in ipairs(record.tags) do
    local records = call('ZCOUNT', namespace .. 't:' .. tag, '-inf', '+inf')
    size = size + (records <= 1 and TAG_BYTES or records <= SMALL_TAG and SMALL_TAG_BYTES or LARGE_TAG_BYTES)
  end
  local parts = cmsgpack.pack({args.task, record.tags, args.needs, args.foreign, args.credits, args.span})
  return size + allocated(#parts + 220)  -- the rest of a packed record has a fixed length
end

-- Gives a flight the tags that its body named, unless one was invalidated while the body ran.
local function add_late_tags(flight)
  local tags = args.late_tags or {}
  for _, tag in ipairs(tags) do
    if (tonumber(call('HGET', catalog, fence_field(tag))) or 0) > tonumber(flight.serial) then return false end
  end
  for _, tag in ipairs(tags) do
    call('ZADD', namespace .. 't:' .. tag, flight.serial, flight.serial)
    table.insert(flight.tags, tag)
  end
  return true
end

-- Members sort by the stamp of their storing, so the index is also the log that local indexes follow.
local function index_by_meaning(record)
  local members = namespace .. 'm:' .. args.scope
  record.scope, record.member = args.scope, args.partition .. struct.pack('>I8', next_serial())
  call('ZADD', members, 0, record.member .. struct.pack('>I8', record.serial) .. ARGV[3]:sub(1, SKETCH_BYTES))
  keep(members, record.fresh)
  call('SET', namespace .. 'e:' .. record.serial, ARGV[3]:sub(SKETCH_BYTES + 1), 'PXAT', digits(record.fresh))
  -- Members from before valid_from may have lost their records, and nothing else would remove them.
  local dead = call('ZRANGEBYLEX', members, '(' .. args.partition,
    '(' .. args.partition .. struct.pack('>I8', valid_from), 'LIMIT', 0, 2)
  if dead[1] then call('ZREM', members, unpack(dead)) end
end

-- Saves a record that has a value, and has all of it go at record.expires.
local function schedule(record)
  call('ZADD', expiry, digits(record.expires), record.serial)
  call('PEXPIREAT', namespace .. 'v:' .. record.token, digits(record.expires))
  write_record(record, record.expires)
  if record.group then keep(lru_of(record), record.expires) end
  if record.expires < (tonumber(call('HGET', catalog, 'due')) or math.huge) then
    call('HSET', catalog, 'due', digits(record.expires))
    must_report = true
  end
end

-- Drops an entry in favour of a new value.
local function replace(serial)
  local entry = drop(serial, true)
  local chunks = entry and read_record(entry.chunks)
  if chunks then
    chunks.expires = math.min(chunks.expires, now + CHUNK_LINGER)
    schedule(chunks)
  end
end

-- Makes a run's chunks outlive its record. Whatever invalidates an entry then reaches them too.
local function adopt(record, chunks)
  if record.fresh then
    for _, tag in ipairs(record.tags) do call('ZADD', namespace .. 't:' .. tag, chunks.serial, chunks.serial) end
    call('HSET', namespace .. 'c:' .. record.call, 'o:' .. chunks.serial, chunks.serial)
    local added = LARGE_TAG_BYTES * (#record.tags - #chunks.tags)
    add_to_group('', added, 0)
    chunks.call, chunks.tags, chunks.size, chunks.is_read = record.call, record.tags, chunks.size + added, true
    record.chunks = chunks.serial
  end
  chunks.expires = math.max(chunks.expires, record.expires + CHUNK_LINGER)
  call('ZADD', lru, digits(next_serial()), chunks.serial)
  schedule(chunks)
end

-- Keeps the record as an entry for `ttl`, if any, and at least for `linger`. Returns whether the
-- tenant is still over its quota.
local function settle(record, value, size, ttl, linger)
  local pointers = namespace .. 'c:' .. record.call
  record.token, record.size, record.span = args.token, size, args.span
  record.needs, record.foreign, record.last = args.needs, args.foreign, args.last
  if value then call('SET', namespace .. 'v:' .. record.token, value) else record.large = true end
  if ttl > 0 then
    local previous = call('HGET', pointers, record.variant)
    if previous then replace(previous) end
    record.fresh, record.is_read = now + ttl, nil
    record.renewable = args.stale_while_refresh and record.fresh + args.stale_while_refresh
    record.fallback = args.stale_if_error and record.fresh + args.stale_if_error
    call('HSET', pointers, record.variant, record.serial)
    if args.scope then index_by_meaning(record) end
  elseif record.is_read then
    call('HSET', pointers, 'o:' .. record.serial, record.serial)
  end
  record.expires = math.max(useful_until(record), now + linger)
  record.group = args.group
  touch_all(args.used or {})
  add_to_use(record, 1)
  call('ZADD', lru_of(record), digits(next_serial()), record.serial)
  record.stream = record.kind ~= 'rerun' and args.stream or nil
  local chunks = record.stream and not args.source and chunks_of(record.stream)
  if chunks then adopt(record, chunks) end
  schedule(record)

  drop_up_to(expiry, now, 4)  -- more than one a write, so that memory holds without beat
  return evict_down_to(read_quota())
end
