-- uses: celery/parked_calls
-- Moves some followers back to their queues, each in one step, so none is lost or doubled.
-- They go to the front: they have had their wait.
-- args: flights.
-- Reply: the flights that still have followers, and the large messages that the client must move,
--   each {flight, ticket, the queue's key}.

local calls_left, bytes_left = 500, 1024 * 1024

local unfinished, large = {}, {}
for _, flight in ipairs(args.flights) do
  local id, moved = redis.sha1hex(flight), {}
  if calls_left > 0 and bytes_left > 0 then
    for _, ticket in ipairs(call('HRANDFIELD', prefix .. id, calls_left)) do
      local saved = call('HGET', prefix .. id, ticket)
      local cut = saved:find('\0', 1, true)
      redis.call('RPUSH', saved:sub(1, cut - 1), saved:sub(cut + 1))
      moved[#moved + 1], calls_left, bytes_left = ticket, calls_left - 1, bytes_left - #saved
      if bytes_left <= 0 then break end
    end
    remove(id, moved)
    for _, ticket in ipairs(call('HRANDFIELD', prefix .. id .. ':large', 10)) do
      large[#large + 1] = {flight, ticket, call('HGET', prefix .. id .. ':large', ticket)}
    end
  end
  if not forget_if_empty(flight) then unfinished[#unfinished + 1] = flight end
end
return {unfinished, large}
