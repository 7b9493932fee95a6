-- uses: celery/parked_calls
-- Says that a flight is over.  args: flight.  Reply: whether a worker is there to serve it.

if call('ZADD', due, 'XX', 'CH', 0, args.flight) == 1 then wake_a_worker() end
return has_worker() and 1 or 0
