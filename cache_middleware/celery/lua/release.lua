-- uses: celery/parked_calls
-- Moves some followers back to their queues, each in one step, so none is lost or doubled.
-- They go to the front: they have had their wait.
-- args: flight.  Reply: whether any are left.

local MOST_CALLS, MOST_BYTES = 200, 1024 * 1024

local bytes = 0
for _, ticket in ipairs(call('HRANDFIELD', calls, MOST_CALLS)) do
  local saved = call('HGET', calls, ticket)
  local cut = saved:find('\0', 1, true)
  redis.call('RPUSH', saved:sub(1, cut - 1), saved:sub(cut + 1))
  call('HDEL', calls, ticket)
  call('SREM', plain, ticket)
  bytes = bytes + #saved
  if bytes >= MOST_BYTES then break end
end

if call('EXISTS', calls) == 1 then return 1 end
call('ZREM', due, args.flight)
call('UNLINK', plain)
return 0
