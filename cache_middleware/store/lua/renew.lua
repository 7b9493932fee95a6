-- uses: store/leases
-- Extends a lease. With args.back_off, it must last until the leader's retry is due.
-- args: serial, token, lease, back_off.  Reply: whether the lease is still held.

local flight = held_flight()
if not flight then return reply(0) end
flight.backing_off = flight.backing_off or args.back_off ~= nil
extend(flight, now + args.lease + (args.back_off or 0))
return reply(1)
