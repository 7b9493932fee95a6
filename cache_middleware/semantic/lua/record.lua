-- uses: store/quota
-- Keeps one decision about a match, in the list matches:<kind>, newest first.
-- args: task; kind, most, lifetime; counter; serial, the call's flight; source, the entry.
-- ARGV[2]: the record, which is kept behind its time and the entry's call.

if args.serial and is_purged() then return reply() end
if args.counter then add(args.task, args.counter, 1) end
-- A flight that has gone may have been purged, and its prompt must not come back.
if ARGV[2] == '' or (args.serial and not read_record(args.serial)) then return reply() end
if not server_has_room(#ARGV[2]) then return reply() end

local records = namespace .. 'matches:' .. args.kind
call('LPUSH', records, struct.pack('>I8s', micros, (read_record(args.source) or {}).call or '') .. ARGV[2])
call('LTRIM', records, 0, args.most - 1)
local oldest = micros - 1000 * args.lifetime
while struct.unpack('>I8', call('LINDEX', records, -1)) < oldest do call('RPOP', records) end
call('PEXPIRE', records, args.lifetime)
return reply()
