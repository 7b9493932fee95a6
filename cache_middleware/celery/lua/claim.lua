-- uses: celery/parked_calls
-- Takes the flights that are due. They come due again, in case this worker dies meanwhile.
-- args: most, again_after.  Reply: for each, the flight and whether it has plain followers.

local claimed = {}
for index, flight in ipairs(call('ZRANGEBYSCORE', due, '-inf', digits(now), 'LIMIT', 0, args.most)) do
  call('ZADD', due, digits(now + args.again_after), flight)
  claimed[index] = {flight, call('EXISTS', KEYS[1] .. redis.sha1hex(flight) .. ':plain')}
end
if #claimed == args.most then wake_a_worker() end
return claimed
