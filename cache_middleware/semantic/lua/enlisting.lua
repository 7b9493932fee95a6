-- uses: store/leases

-- Tags the flight args.serial with args.scope before its body runs, so that invalidating a
-- rewording fences it. The tag is the flight's last, and finish.lua takes it off again.
-- Returns whether the flight is still there.
local function enlist()
  local flight = open_flight(args.serial)
  if flight and not flight.is_enlisted then
    flight.is_enlisted = true
    table.insert(flight.tags, args.scope)
    call('ZADD', namespace .. 't:' .. args.scope, flight.serial, flight.serial)
    extend(flight, 0)
  end
  return flight ~= nil
end
