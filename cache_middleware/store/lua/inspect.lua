-- uses: store/namespace
-- What a call would meet. It changes and counts nothing.
-- args: call, variant.
-- Reply: ms left of its entry, or nil; followers of its flight, or nil; other variants' entries.

local pointers = namespace .. 'c:' .. args.call
local serials = call('HMGET', pointers, args.variant, 'f:' .. args.variant)
local entry, flight = live_entry(serials[1]), read_record(serials[2])
local has_value = entry and call('EXISTS', namespace .. 'v:' .. entry.token) == 1
local is_running = flight and flight.expires > now and is_vouched_for(flight)
local others = call('HLEN', pointers) - (serials[1] and 1 or 0) - (serials[2] and 1 or 0)
return reply(has_value and entry.fresh - now or false, is_running and (flight.followers or 0) or false, others)
