-- uses: store/base store/groups
-- One tenant's keys, below the prefix in KEYS[1], and reading its records.
-- args of every script that is built on this: tenant, its name; keep_after_restart.
-- Constants, from `Facts` in store/scripts.py: SERVER_ID, which a restart or a failover changes,
-- and SERVER_IS_FULL.
--
--   book       hash    the catalog: serial -> record, and these fields:
--                        floor, server     the first serial that counts, and on which server
--                        last              the last serial that was given out
--                        bytes, entries    what all records take; with :<group>, what that group's do
--                        claimed[:<group>] the bytes that the fleet has been told of
--                        due               when a sweep will next find something to drop
--                        sig:<tag>, fence:<start of a tag>   see records.lua
--   c:<call>   hash    variant -> serial of its entry; f:<variant> -> serial of its flight;
--                      o:<serial> -> serial of an outcome that a cached body has read
--   v:<token>  string  a record's value; a list for a run's chunks: see append.lua
--   w:<serial> list    the task ids of a flight's followers
--   t:<tag>    zset    serials that carry the tag; `fence` while it is being invalidated
--   e:<serial> string  an entry's vector and text, if it can be found by meaning
--   q:<serial>         the match records that quote the entry
--   m:<scope>  zset    such entries, by name: partition, stamp of its storing, serial, sketch
--   lru        zset    serial by last use; a group has its own, lru:<group>
--   expiry     zset    serial by expiry
--   flights    zset    serial by the end of its lease
--   quota      hash    bytes, entries
--   warm: see prompt/lua/warm.lua
--   stats, minutes, recent: see counters.lua;  matches:<kind>: see semantic/lua/quotes.lua
--
-- A record describes a flight, and then the entry or outcome that it left. Its serial is about
-- the microsecond when it began. A record counts only while the catalog, each of its tags and
-- each record that it was made from vouch for it, so a lost key gives a miss, never a stale hit.
-- Every record has task, call, variant, tags and expires. A flight's other fields are listed in
-- leases.lua, and those of an entry or an outcome in entries.lua.

local namespace = KEYS[1]
local catalog, lru, expiry, flights = namespace .. 'book', namespace .. 'lru', namespace .. 'expiry', namespace .. 'flights'
local now = read_clock(catalog)
local micros = now * 1000

-- Set when fleet_usage.lua must hear of the tenant: true; 'empty', if it has no record left;
-- or 'gone', if it has nothing at all.
local must_report = false

local function report()
  if must_report ~= true then return {claims = {}, is_gone = must_report == 'gone'} end
  local names = {}
  for index, group in ipairs(GROUPS) do names[index] = of_group('claimed', group) end
  local fields, claims = call('HMGET', catalog, 'last', 'due', unpack(names)), {}
  for index in ipairs(GROUPS) do claims[index] = tonumber(fields[index + 2]) or 0 end
  return {claims = claims, due = fields[1] and (tonumber(fields[2]) or now) or nil}
end

-- Every reply starts with the packed report, or nil. The headers of scripts list what follows it.
local function reply(...)
  return {must_report and cmsgpack.pack(report()), ...}
end

-- The first serial that counts. It is nil where no record does.
local valid_from, valid_from_is_known
local function read_valid_from()
  if not valid_from_is_known then
    local fields = call('HMGET', catalog, 'floor', 'server')
    valid_from = (args.keep_after_restart or fields[2] == SERVER_ID) and tonumber(fields[1]) or nil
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

-- Checking a record costs one read, and one for each of its tags. No script makes many more
-- than this, so that none holds the server for long.
local MOST_CHECKS = 1300
local checks = 0

-- Whether no restart, purge or invalidation of its own tags has ended a record.
local function is_listed(record)
  local serial = tonumber(record.serial)
  checks = checks + 1 + #record.tags
  if not read_valid_from() or serial < valid_from then return false end
  for _, tag in ipairs(record.tags) do
    local scores = call('ZMSCORE', namespace .. 't:' .. tag, record.serial, 'fence')
    if not scores[1] or (scores[2] and serial < tonumber(scores[2])) then return false end
  end
  return true
end

-- When the first of these records stops being fresh. It is nil if one has been dropped, or if
-- they take too many checks.
local function fresh_until(serials)
  local moment, most = math.huge, checks + MOST_CHECKS
  for _, serial in ipairs(serials) do
    local source = read_record(serial)
    if not (source and source.expires > now and is_listed(source)) or checks > most then return nil end
    moment = math.min(moment, source.fresh or 0)
  end
  return moment
end

-- How many ms a value that was made from args.needs may be kept, or nil if it is out of date.
local function lifetime_of_sources()
  local moment = fresh_until(args.needs or {})
  return moment and math.max(moment - now, 0)
end

-- Whether nothing has ended a record, or one of those that it was made from, to any depth.
local function is_vouched_for(record)
  return is_listed(record) and (not record.needs or fresh_until(record.needs) ~= nil)
end

-- The record, if it is an entry, fresh or stale.
local function stored_entry(serial)
  local record = read_record(serial)
  return record and record.fresh and record.expires > now and is_vouched_for(record) and record or nil
end

-- The record, if it is an entry that is fresh.
local function live_entry(serial)
  local entry = stored_entry(serial)
  return entry and entry.fresh > now and entry or nil
end

-- `stream` is the `Stream.name` of store/chunks.py. Its list has one element more than it has chunks.
local function has_its_chunks(record)
  return call('LINDEX', namespace .. 'v:' .. record.stream[3], -1 - record.stream[4]) ~= false
end

-- A record's value; true where it is too large to pass through Lua and the client must fetch it.
local function value_of(record)
  if record.stream and not has_its_chunks(record) then return false end
  local key = namespace .. 'v:' .. record.token
  if record.large then return call('EXISTS', key) == 1 end
  return call('GET', key)
end

-- A number above all that the tenant has had before, and close to the time in microseconds.
-- A new catalog starts in the next millisecond, above what a lost one may have given out.
-- With `count`, it is the last of so many.
local function next_serial(count)
  local last = tonumber(call('HGET', catalog, 'last')) or micros + 1000
  local serial = math.max(micros, last + 1) + (count or 1) - 1
  call('HSET', catalog, 'last', digits(serial))
  return serial
end

-- The list by last use for a record, or for `args`.
local function lru_of(record)
  return of_group(lru, record.group)
end

-- Marks records as just used, in this order, if the list has them.
local function touch_all(serials, list)
  if #serials == 0 or call('EXISTS', catalog) == 0 then return end
  local before, scored = next_serial(#serials) - #serials, {}
  for index, serial in ipairs(serials) do scored[2 * index - 1], scored[2 * index] = digits(before + index), serial end
  call('ZADD', list or lru_of(args), 'XX', unpack(scored))
end

-- Marks an entry as just used, and with it those that it cannot outlive.
local function touch(record)
  call('ZADD', lru_of(record), 'XX', digits(next_serial()), record.serial)
  if record.chunks then touch_all({record.chunks}, lru) end
  for _, group in ipairs(record.needs and GROUPS or {}) do
    local list = of_group(lru, group)
    if call('EXISTS', list) == 1 then touch_all(record.needs, list) end
  end
end
