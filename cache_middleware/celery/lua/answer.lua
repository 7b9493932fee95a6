-- Stores one result for many calls, as Celery's Redis backend would for each.
-- KEYS[1]: the prefix of result keys.  ARGV[2], ARGV[3]: the result before and after its task id.
-- args: ids, expiry.

local args = cmsgpack.unpack(ARGV[1])
for _, id in ipairs(args.ids) do
  local key, payload = KEYS[1] .. id, ARGV[2] .. id .. ARGV[3]
  redis.call('SET', key, payload, unpack(args.expiry))
  redis.call('PUBLISH', key, payload)
end
