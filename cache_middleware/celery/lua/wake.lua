-- uses: celery/room
-- Says that a flight is over.  args: flight.

if call('ZADD', due, 'XX', 'CH', 0, args.flight) == 1 then ring() end
