-- uses: store/leases
-- Extends leases. A lease that has lapsed is extended too, if no successor has taken it.
-- args: leases, each {serial, token, ms}; back_off, ms until the leader's retry is due.
-- Reply: for each, whether it is still held.

local held = {}
for index, lease in ipairs(args.leases) do
  local flight = open_flight(lease[1])
  held[index] = flight and flight.token == lease[2] and 1 or 0
  if held[index] == 1 then
    local ends = now + lease[3] + (args.back_off or 0)
    if args.back_off then flight.backing_off, flight.deadline, flight.has_limit = true, ends, nil end
    extend(flight, ends)
  end
end
return reply(held)
