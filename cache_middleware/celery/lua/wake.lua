-- uses: celery/parked_calls
-- Says that a flight is over.  args: flight.

if call('ZADD', due, 'XX', 'CH', 0, args.flight) == 1 then wake_a_worker() end
