-- uses: store/entries store/fences
-- Stores an entry that no flight has led to. It is safe to send twice.
-- args: as in entries.lua; mark and fence_digits, if the value answers a miss: see fences.lua.
-- ARGV[2]: the value.  Reply: the refusal, whether still over the quota, the entry's serial.

local previous = read_record(call('HGET', namespace .. 'c:' .. args.call, args.variant))
if previous and previous.token == args.token then return reply(false, 0, previous.serial) end

local ttl = math.min(args.ttl, lifetime_of_sources() or 0)
local size = size_of(args)
local refused = ttl == 0 and 'dependency' or refusal(size)
if args.mark and args.mark ~= read_mark() then refused = 'invalidated' end
if refused then
  discard_upload()
  return reply(refused, 0, false)
end
local record = new_record()
record.kind, record.credits = args.kind, args.credits
local is_over = settle(record, not args.large and ARGV[2], size, ttl, 0)
return reply(false, is_over and 1 or 0, record.serial)
