-- uses: celery/parked_calls
-- Saves a follower's message. It is safe to send twice, even after the call has left again.
-- args: flight, ticket, plain; queue, its name; needs_worker; receipt_for, in ms;
--   queue_key, if the message is large and already under message:<ticket>.
-- ARGV[2]: otherwise the queue's key, \0, the message.  Reply: whether the call was parked.

local id, receipt = redis.sha1hex(args.flight), prefix .. 'receipt:' .. args.ticket
if call('EXISTS', receipt) == 1 then return 1 end
if args.needs_worker and not has_worker() then return 0 end

if args.queue_key then
  local message = prefix .. 'message:' .. args.ticket
  if call('EXISTS', message) == 0 then return 0 end
  call('HSET', prefix .. id .. ':large', args.ticket, args.queue_key)
  call('PERSIST', message)
  call('SADD', large_flights, args.flight)
else
  call('HSET', prefix .. id, args.ticket, ARGV[2])
end
call('SET', receipt, 1, 'PX', args.receipt_for)
if args.plain then call('SADD', prefix .. id .. ':plain', args.ticket) end
call('SADD', prefix .. 'queue:' .. args.queue, id .. args.ticket)
call('SADD', queues, args.queue)
-- The flight may have ended on the way here, so its first follower has it looked at.
if call('ZADD', due, 'NX', digits(now), args.flight) == 1 then wake_a_worker() end
return 1
