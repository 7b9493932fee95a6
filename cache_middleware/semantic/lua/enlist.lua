-- uses: store/leases
-- Tags a flight with its scope before its body runs, so that invalidating a rewording fences it.
-- The tag is the flight's last, and finish.lua takes it off again.
-- args: serial, scope.  Reply: whether the flight is still there.

local flight = read_record(args.serial)
if not flight or flight.size or not is_vouched_for(flight) then return reply(0) end
if not flight.is_enlisted then
  flight.is_enlisted = true
  table.insert(flight.tags, args.scope)
  call('ZADD', namespace .. 't:' .. args.scope, flight.serial, flight.serial)
  extend(flight, 0)
end
return reply(1)
