-- uses: semantic/quotes
-- Counts one decision about a match, and keeps it. A repeat renews the record of the first.
-- args: task; kind, most, counter; id, owner; serial, the call's flight; source, the entry.
-- ARGV[2], ARGV[3]: the record, and its asked text.

if is_purged() then return reply() end
if args.counter then add(args.task, args.counter, 1) end
-- Whatever has gone may have been invalidated or forgotten, and its text must not come back.
local flight, source = read_record(args.serial), live_entry(args.source)
if not (args.id and flight and is_vouched_for(flight) and source) then return reply() end
if not server_has_room() then return reply() end

local references = namespace .. 'matches:' .. args.kind
local holder = args.kind == 'refusal' and args.serial or args.source
call('HSET', quotes(args.source), args.id, ARGV[2])
call('HINCRBY', quotes(args.source), args.id .. ':calls', 1)
call('HSET', quotes(holder), args.id .. ':asked', struct.pack('s', flight.call) .. ARGV[3])
call('ZADD', references, digits(next_serial()), table.concat({args.source, holder, args.owner, args.id}, ':'))
for _, key in ipairs({references, quotes(args.source), quotes(holder)}) do keep(key, source.expires) end
for _, oldest in ipairs(call('ZRANGE', references, 0, -args.most - 1)) do erase(references, oldest) end
return reply()
