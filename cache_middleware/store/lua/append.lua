-- uses: store/leases
-- Adds to a run's chunks, and tells it who follows it. It is safe to send twice.
-- The chunks are a record of their own, so quotas count them and a run needs no flight to have
-- some. Its value is a list, from the right: the record's serial, then the chunks.
-- args: task, call, tags; token, limits, used; sent, how many chunks came before these; overhead, the
--   bytes that each costs besides its own; flight and lease, its serial and the leader's token;
--   is_shared, whether followers may read the chunks; followers, how many ids the run knows.
-- ARGV[2...]: the chunks.
-- Reply: why they were refused, or nil; whether still over the quota; more ids of followers.

local MOST_IDS = 1000

local list = namespace .. 'v:' .. args.token

local function append()
  local serial = call('LINDEX', list, -1)
  local record = read_record(serial)
  local is_whole = record and is_listed(record) and record.count >= args.sent
  if (serial or args.sent > 0) and not is_whole then return 'lost_chunks' end
  local first, size = 2 + (record and record.count - args.sent or 0), 0
  for index = first, #ARGV do size = size + #ARGV[index] + args.overhead end
  if size == 0 and not (record and record.expires < now + CHUNK_LINGER / 2) then return end
  if not record then size = size + RECORD_BYTES + TAG_BYTES * #args.tags end
  if size + (record and record.size or 0) > read_quota() then return 'over_quota' end

  if not record then
    record = new_record()
    record.token, record.size = args.token, 0
    call('LPUSH', list, record.serial)
  end
  if first <= #ARGV then record.count = call('LPUSH', list, unpack(ARGV, first)) - 1 end
  record.size, record.expires = record.size + size, now + CHUNK_LINGER
  add_to_group('', size, 0)
  touch_all(args.used or {})
  call('ZADD', lru, digits(next_serial()), record.serial)
  schedule(record)
  drop_up_to(expiry, now, 4)
  return nil, evict_down_to(read_quota())
end

local refused, is_over = append()
local flight, ids = args.flight and open_flight(args.flight), {}
if flight and flight.token == args.lease then
  local live = args.is_shared and call('EXISTS', list) == 1 and args.token or nil
  if flight.live ~= live then
    flight.live = live
    extend(flight, 0)
  end
  ids = call('LRANGE', namespace .. 'w:' .. flight.serial, -args.followers - MOST_IDS, -args.followers - 1)
end
return reply(refused or false, is_over and 1 or 0, ids)
