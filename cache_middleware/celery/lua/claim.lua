-- uses: celery/parked_calls
-- Takes the flights that are due. They come due again, in case this worker dies meanwhile.
-- args: worker, and alive_for in ms; most, again_after.
-- Reply: for each, the flight and whether it has plain followers.

call('ZREMRANGEBYSCORE', workers, '-inf', digits(now))
call('ZADD', workers, digits(now + args.alive_for), args.worker)
call('PEXPIRE', workers, args.alive_for)

-- A worker of release 0.1.0 knows neither large messages nor the counts by queue.
for _, flight in ipairs(call('SRANDMEMBER', large_flights, 20)) do
  call('ZADD', due, 'NX', digits(now), flight)
end
for _, queue in ipairs(call('SMEMBERS', queues)) do
  for _, member in ipairs(call('SRANDMEMBER', prefix .. 'queue:' .. queue, 20)) do
    local calls, ticket = prefix .. member:sub(1, 40), member:sub(41)
    if call('HEXISTS', calls, ticket) + call('HEXISTS', calls .. ':large', ticket) == 0 then
      uncount(queue, {member})
    end
  end
end

local claimed = {}
for index, flight in ipairs(call('ZRANGEBYSCORE', due, '-inf', digits(now), 'LIMIT', 0, args.most)) do
  call('ZADD', due, digits(now + args.again_after), flight)
  claimed[index] = {flight, call('EXISTS', prefix .. redis.sha1hex(flight) .. ':plain')}
end
if #claimed == args.most then wake_a_worker() end
return claimed
