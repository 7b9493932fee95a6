-- uses: celery/parked_calls
-- args: flight, ticket, plain.  ARGV[2]: the queue's key, \0, the message.

call('HSET', calls, args.ticket, ARGV[2])
if args.plain then call('SADD', plain, args.ticket) end
-- The flight may have ended on the way here, so its first follower has it looked at.
if call('ZADD', due, 'NX', digits(now), args.flight) == 1 then wake_a_worker() end
