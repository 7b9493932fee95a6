-- uses: store/leases
-- What a call would meet. It changes and counts nothing.
-- args: call, variant.
-- Reply: followers of its flight, or nil; some variants under which the call is stored; then, if
--   it has an entry that would answer: the ms that it stays fresh (negative if stale), its kind,
--   the tasks that it depends on, its serial, and its sources in other namespaces, packed.

local MOST_VARIANTS = 50

local pointers = namespace .. 'c:' .. args.call
local serials = call('HMGET', pointers, args.variant, 'f:' .. args.variant)
local entry, flight = stored_entry(serials[1]), open_flight(serials[2])
local followers = flight and is_running(flight) and (flight.followers or 0) or false

local variants, fields = {}, call('HRANDFIELD', pointers, MOST_VARIANTS, 'WITHVALUES')
for index = 1, #fields, 2 do
  if checks < MOST_CHECKS and live_entry(fields[index + 1]) then table.insert(variants, fields[index]) end
end

if not (entry and math.max(entry.fresh, entry.renewable or 0) > now
  and call('EXISTS', namespace .. 'v:' .. entry.token) == 1
  and (not entry.stream or has_its_chunks(entry))) then return reply(followers, variants) end
local tasks = {}
for index, serial in ipairs(entry.needs or {}) do tasks[index] = read_record(serial).task end
return reply(followers, variants, entry.fresh - now, entry.kind or false, tasks, entry.serial,
  cmsgpack.pack(entry.foreign or {}))
