-- uses: celery/parked_calls
-- Lets go of the calls that have their result, and picks the plain followers to answer next.
-- args: flights, each {name, answered tickets, tickets to send through the queue instead};
--   most, to pick in all.
-- Reply: for each flight, how many of the answered were still waiting, and the next tickets.

local replies, room = {}, args.most
for index, flight in ipairs(args.flights) do
  local id = redis.sha1hex(flight[1])
  local plain = prefix .. id .. ':plain'
  local dismissed = remove(id, flight[2])
  if #flight[3] > 0 then call('SREM', plain, unpack(flight[3])) end
  local picked = room > 0 and call('SRANDMEMBER', plain, room) or {}
  room = room - #picked
  forget_if_empty(flight[1])
  replies[index] = {dismissed, picked}
end
return replies
