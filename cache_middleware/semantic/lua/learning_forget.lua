-- uses: semantic/learning
-- One step of erasing a user's rows from the examples that users share.
-- args: shared, their tag; mark, the user's; serial and cursor, from the step before.
-- Reply: the serial and cursor to go on from, unless it is done.

local PAGE, LOGS = 512, 50

local serials = call('ZRANGEBYSCORE', namespace .. 't:' .. args.shared, args.serial, '+inf', 'LIMIT', 0, LOGS + 1)
local left = PAGE
for index, serial in ipairs(serials) do
  local log, cursor = read_record(serial), serial == args.serial and args.cursor or 0
  if index > LOGS then return reply(serial, 0) end
  local first, stop = log and number(log, 'first') or 0, log and number(log, 'next') or 0
  for at = math.max(cursor, first), stop - 1 do
    if left == 0 then return reply(serial, at) end
    left = left - 1
    local row = call('HGET', fields(log), digits(at))
    if row and row:sub(1, OWNER_BYTES) == args.mark then
      call('HDEL', fields(log), digits(at))
      call('HINCRBY', fields(log), 'erasures', 1)  -- so that every process copies the log again
      call('HINCRBY', catalog, 'bytes', -#row - ROW_BYTES)
      log.size = log.size - #row - ROW_BYTES
      write_record(log, log.expires)
    end
  end
end
return reply()
