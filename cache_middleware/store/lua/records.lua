-- uses: store/counters
-- Making and dropping records.
-- args, called `the key` by the scripts that take them: task, call, variant, tags, signature.

-- One step drops no more than this, so that no script holds the server for long.
local BATCH_RECORDS, BATCH_BYTES = 50, 16 * 1024 * 1024
-- Work is counted in commands. A record takes about this many, and one for each of its tags.
local RECORD_WORK = 12
local MOST_WORK = BATCH_RECORDS * RECORD_WORK
-- A lapsed flight is kept a while, for its successor to inherit its followers.
local LAPSE_GRACE = 60000

-- Makes the catalog live until a moment at least. The lists of records expire with it: without
-- them, nothing would ever drop its records. `lists` are those that may have just been made.
local function keep_catalog(moment, lists)
  local expires = call('PEXPIRETIME', catalog)
  if expires < moment then expires, lists = moment + SPARE_LIFE, {catalog, expiry, lru, flights} end
  expires = digits(expires)
  for _, key in ipairs(lists or {}) do call('PEXPIREAT', key, expires) end
end

-- Ends every record that exists now.
local function raise_valid_from()
  if tonumber(call('HGET', catalog, 'floor')) then
    call('HSET', catalog, 'due', digits(now))
  else
    call('UNLINK', catalog)  -- junk, if anything
  end
  valid_from, valid_from_is_known = next_serial(), true
  call('HSET', catalog, 'floor', digits(valid_from), 'server', SERVER_ID)
  must_report = true
  keep_catalog(now + LAPSE_GRACE)
end

-- Notes which signature names a task's calls; `*` once there are several. See invalidate_call.lua.
local function note_signature()
  local field = 'sig:' .. args.tags[1]
  local known = call('HGET', catalog, field)
  if known ~= args.signature then call('HSET', catalog, field, known and '*' or args.signature) end
end

-- The catalog's field for when a tag was last invalidated. Tags share 4,096 of them.
local function fence_field(tag)
  return 'fence:' .. tag:sub(1, 3)
end

-- A record for the key in `args`, listed under its tags. write_record saves it.
local function new_record()
  if not read_valid_from() then raise_valid_from() end
  if args.signature then note_signature() end
  local serial = digits(next_serial())
  for _, tag in ipairs(args.tags) do call('ZADD', namespace .. 't:' .. tag, serial, serial) end
  return {serial = serial, task = args.task, call = args.call, variant = args.variant, tags = args.tags}
end

-- Saves a record, and keeps what vouches for it alive as long.
local function write_record(record, moment)
  local serial = record.serial
  record.serial = nil
  call('HSET', catalog, serial, cmsgpack.pack(record))
  record.serial = serial
  keep_catalog(moment, record.size and {expiry, lru} or {flights})
  keep(namespace .. 'c:' .. record.call, moment)
  for _, tag in ipairs(record.tags) do keep(namespace .. 't:' .. tag, moment) end
end

-- Removes a field of c:<call>, if it still leads to this record.
local function unpoint(record, field)
  local pointers = namespace .. 'c:' .. record.call
  if call('HGET', pointers, field) == record.serial then call('HDEL', pointers, field) end
end

-- The group '' stands for the tenant's total here.
local function add_to_group(group, bytes, entries)
  call('HINCRBY', catalog, of_group('bytes', group), digits(bytes))
  if entries ~= 0 then call('HINCRBY', catalog, of_group('entries', group), digits(entries)) end
end

-- Counts a record that has a value in (1) or out (-1) of what its tenant and its group use.
local function add_to_use(record, sign)
  local entries = record.fresh and sign or 0
  add_to_group('', sign * record.size, entries)
  if record.group then add_to_group(record.group, sign * record.size, entries) end
end

-- What this script has dropped. `entries` counts those that could still have answered.
local dropped = {records = 0, bytes = 0, entries = 0, work = 0}

-- Until when an entry can answer anybody: fresh, stale while it is renewed, or after an error.
local function useful_until(record)
  return math.max(record.fresh or 0, record.renewable or 0, record.fallback or 0)
end

local function has_dropped_enough()
  return dropped.work >= MOST_WORK or dropped.bytes >= BATCH_BYTES
end

-- Removes all that belongs to a serial, and returns its record if it had one.
-- The chunks of an entry that has expired or been replaced stay, for those who are reading them.
local function drop(serial, is_replaced)
  local record = read_record(serial)
  dropped.records = dropped.records + 1
  call('UNLINK', namespace .. 'q:' .. serial)
  dropped.work = dropped.work + RECORD_WORK + (record and #record.tags or 0)
  call('ZREM', record and lru_of(record) or lru, serial)
  call('ZREM', expiry, serial)
  if not (record and record.size) then call('ZREM', flights, serial) end
  if not record then return nil end

  call('HDEL', catalog, serial)
  for _, tag in ipairs(record.tags) do call('ZREM', namespace .. 't:' .. tag, serial) end
  if not record.size then
    unpoint(record, 'f:' .. record.variant)
    call('UNLINK', namespace .. 'w:' .. serial)
    return record
  end
  call('UNLINK', namespace .. 'v:' .. record.token)
  if record.chunks and record.expires > now and not is_replaced then drop(record.chunks) end
  if record.scope then
    call('UNLINK', namespace .. 'e:' .. serial)
    call('ZREMRANGEBYLEX', namespace .. 'm:' .. record.scope, '(' .. record.member, '(' .. record.member .. '\255')
  end
  add_to_use(record, -1)
  dropped.bytes = dropped.bytes + record.size
  if record.is_read then unpoint(record, 'o:' .. serial) end
  if record.fresh then
    unpoint(record, record.variant)
    if useful_until(record) > now and (args.purge or read_valid_from() and tonumber(serial) >= valid_from) then
      dropped.entries = dropped.entries + 1
    end
  end
  return record
end

-- Drops the records that a zset scores up to `bound`, and returns whether some may be left.
local function drop_up_to(zset, bound, most)
  local serials = call('ZRANGEBYSCORE', zset, '-inf', digits(bound), 'LIMIT', 0, most or BATCH_RECORDS)
  for _, serial in ipairs(serials) do
    if has_dropped_enough() then return true end
    drop(serial)
    call('ZREM', zset, serial)
  end
  return #serials == (most or BATCH_RECORDS)
end
