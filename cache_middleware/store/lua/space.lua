-- uses: store/base
-- One tenant's keys, below the prefix in KEYS[1].
--
--   book       hash    server, floor, last, bytes, entries, claimed; and serial -> row
--   c:<call>   hash    variant -> serial of its entry; f:<variant> -> serial of its flight
--   v:<token>  string  a row's value
--   t:<tag>    zset    serials that carry the tag; `fence` while it is being invalidated
--   e:<serial> string  an entry's vector and text, if it can be found by meaning
--   m:<scope>  zset    such entries, by name: partition, stamp of its storing, serial, sketch
--   lru        zset    serial by last use
--   expiry     zset    serial by expiry
--   flights    zset    serial by the end of its lease
--   quota      hash    bytes, entries
--   stats, minutes, recent: see counters.lua;  matches:<kind>: see semantic/lua/record.lua
--
-- A row describes a flight, and then the entry or outcome that it left. Its serial is the
-- microsecond at which it began. A row counts only while everything that could have ended it
-- vouches for it, so a lost key gives a miss and never a stale hit.

local space = KEYS[1]
local book, lru, expiry, flights = space .. 'book', space .. 'lru', space .. 'expiry', space .. 'flights'

-- The bytes to tell the fleet's ledger about. Every reply starts with it.
local report = false

local function reply(...)
  return {report, ...}
end

-- Changes with every restart and failover, either of which may have undone an invalidation.
local function server_id()
  local info = redis.call('INFO', 'replication')
  local _, at = info:find('master_replid:', 1, true)
  return info:sub(at + 1, at + 40)
end

-- Rows below the floor are dead. It is nil where all are.
local floor, floor_is_known
local function read_floor()
  if not floor_is_known then
    local fields = call('HMGET', book, 'floor', 'server')
    floor = (args.keep_after_restart or fields[2] == server_id()) and tonumber(fields[1]) or nil
    floor_is_known = true
  end
  return floor
end

local function read_row(serial)
  local row = serial and unpacked(call('HGET', book, serial))
  if row and row.tags and row.expires then
    row.serial = serial
    return row
  end
end

-- Whether no restart, purge or invalidation has ended a row.
local function is_vouched_for(row)
  local serial = tonumber(row.serial)
  if not read_floor() or serial < floor then return false end
  for _, tag in ipairs(row.tags) do
    local scores = call('ZMSCORE', space .. 't:' .. tag, row.serial, 'fence')
    if not scores[1] or (scores[2] and serial < tonumber(scores[2])) then return false end
  end
  return true
end

-- The row, if it is an entry that may answer a new call.
local function live_entry(serial)
  local row = read_row(serial)
  return row and row.fresh and row.fresh > now and is_vouched_for(row) and row or nil
end

-- A row's value; true where it is too large to pass through Lua and the client must fetch it.
local function value_of(row)
  local key = space .. 'v:' .. row.token
  if row.large then return call('EXISTS', key) == 1 end
  return call('GET', key)
end

local function touch(row)
  call('ZADD', lru, 'XX', digits(math.max(micros, floor)), row.serial)
end
