-- uses: store/base
-- One tenant's keys, below the prefix in KEYS[1].
--
--   book       hash    server, valid_from, last, bytes, entries, claimed; and serial -> record
--   c:<call>   hash    variant -> serial of its entry; f:<variant> -> serial of its flight
--   v:<token>  string  a record's value
--   t:<tag>    zset    serials that carry the tag; `fence` while it is being invalidated
--   e:<serial> string  an entry's vector and text, if it can be found by meaning
--   m:<scope>  zset    such entries, by name: partition, stamp of its storing, serial, sketch
--   lru        zset    serial by last use
--   expiry     zset    serial by expiry
--   flights    zset    serial by the end of its lease
--   quota      hash    bytes, entries
--   stats, minutes, recent: see counters.lua;  matches:<kind>: see semantic/lua/record.lua
--
-- A record describes a flight, and then the entry or outcome that it left. Its serial is the
-- microsecond at which it began. A record counts only while everything that could have ended it
-- vouches for it, so a lost key gives a miss and never a stale hit.

local namespace = KEYS[1]
local catalog, lru, expiry, flights = namespace .. 'book', namespace .. 'lru', namespace .. 'expiry', namespace .. 'flights'

-- The bytes to tell the fleet's usage about. Every reply starts with it.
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

-- Rows below the valid_from are dead. It is nil where all are.
local valid_from, valid_from_is_known
local function read_valid_from()
  if not valid_from_is_known then
    local fields = call('HMGET', catalog, 'floor', 'server')
    valid_from = (args.keep_after_restart or fields[2] == server_id()) and tonumber(fields[1]) or nil
    valid_from_is_known = true
  end
  return valid_from
end

local function read_record(serial)
  local record = serial and unpacked(call('HGET', catalog, serial))
  if record and record.tags and record.expires then
    record.serial = serial
    return record
  end
end

-- Whether no restart, purge or invalidation has ended a record.
local function is_vouched_for(record)
  local serial = tonumber(record.serial)
  if not read_valid_from() or serial < valid_from then return false end
  for _, tag in ipairs(record.tags) do
    local scores = call('ZMSCORE', namespace .. 't:' .. tag, record.serial, 'fence')
    if not scores[1] or (scores[2] and serial < tonumber(scores[2])) then return false end
  end
  return true
end

-- The record, if it is an entry that may answer a new call.
local function live_entry(serial)
  local record = read_record(serial)
  return record and record.fresh and record.fresh > now and is_vouched_for(record) and record or nil
end

-- A record's value; true where it is too large to pass through Lua and the client must fetch it.
local function value_of(record)
  local key = namespace .. 'v:' .. record.token
  if record.large then return call('EXISTS', key) == 1 end
  return call('GET', key)
end

local function touch(record)
  call('ZADD', lru, 'XX', digits(math.max(micros, valid_from)), record.serial)
end
