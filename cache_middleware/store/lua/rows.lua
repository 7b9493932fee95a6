-- uses: store/counters
-- Making and dropping rows.

-- One step drops no more than this, so that no script holds the server for long.
local BATCH_ROWS, BATCH_BYTES = 50, 16 * 1024 * 1024
-- A lapsed flight is kept a while, for its successor to inherit its followers.
local LAPSE_GRACE = 60000

local function next_serial()
  local serial = math.max(micros, (tonumber(call('HGET', book, 'last')) or 0) + 1)
  call('HSET', book, 'last', digits(serial))
  return serial
end

-- The lists of rows expire with the book: without them, nothing would ever drop its rows.
local function keep_book(moment)
  moment = digits(math.max(moment, call('PEXPIRETIME', book)))
  for _, key in ipairs({book, expiry, lru, flights}) do call('PEXPIREAT', key, moment) end
end

-- Ends every row that exists now.
local function raise_floor()
  if not tonumber(call('HGET', book, 'floor')) then call('UNLINK', book) end  -- junk, if anything
  floor, floor_is_known = next_serial(), true
  call('HSET', book, 'floor', digits(floor), 'server', server_id())
  keep_book(now + LAPSE_GRACE)
end

local function new_row()
  if not read_floor() then raise_floor() end
  local serial = digits(next_serial())
  for _, tag in ipairs(args.tags) do call('ZADD', space .. 't:' .. tag, serial, serial) end
  return {serial = serial, task = args.task, call = args.call, variant = args.variant, tags = args.tags}
end

-- Saves a row, and keeps what vouches for it alive as long.
local function write_row(row, moment)
  local serial = row.serial
  row.serial = nil
  call('HSET', book, serial, cmsgpack.pack(row))
  row.serial = serial
  keep_book(moment)
  keep(space .. 'c:' .. row.call, moment)
  for _, tag in ipairs(row.tags) do keep(space .. 't:' .. tag, moment) end
end

local function unpoint(row, field)
  local pointers = space .. 'c:' .. row.call
  if call('HGET', pointers, field) == row.serial then call('HDEL', pointers, field) end
end

local dropped = {rows = 0, bytes = 0, entries = 0}

local function has_dropped_enough()
  return dropped.rows >= BATCH_ROWS or dropped.bytes >= BATCH_BYTES
end

-- Removes all that belongs to a serial, and returns its row if it had one.
local function drop(serial)
  local row = read_row(serial)
  dropped.rows = dropped.rows + 1
  call('ZREM', lru, serial)
  call('ZREM', expiry, serial)
  if not (row and row.size) then call('ZREM', flights, serial) end
  if not row then return nil end

  call('HDEL', book, serial)
  for _, tag in ipairs(row.tags) do call('ZREM', space .. 't:' .. tag, serial) end
  if not row.size then
    unpoint(row, 'f:' .. row.variant)
    return row
  end
  call('UNLINK', space .. 'v:' .. row.token)
  if row.scope then
    call('UNLINK', space .. 'e:' .. serial)
    call('ZREMRANGEBYLEX', space .. 'm:' .. row.scope, '(' .. row.member, '(' .. row.member .. '\255')
  end
  call('HINCRBY', book, 'bytes', digits(-row.size))
  dropped.bytes = dropped.bytes + row.size
  if row.fresh then
    unpoint(row, row.variant)
    call('HINCRBY', book, 'entries', -1)
    if row.fresh > now and (args.purge or read_floor() and tonumber(serial) >= floor) then
      dropped.entries = dropped.entries + 1
    end
  end
  return row
end

-- Drops the rows that a zset scores up to `bound`, and returns whether some may be left.
local function drop_up_to(zset, bound, most)
  local serials = call('ZRANGEBYSCORE', zset, '-inf', digits(bound), 'LIMIT', 0, most or BATCH_ROWS)
  for _, serial in ipairs(serials) do
    if has_dropped_enough() then return true end
    drop(serial)
    call('ZREM', zset, serial)
  end
  return #serials == (most or BATCH_ROWS)
end
