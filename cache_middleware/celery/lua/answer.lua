-- Stores results for many calls, as Celery's Redis backend would for each. It is safe to send twice.
-- KEYS[1]: the prefix of result keys.
-- args: expiry; results, each {the text before its task id, the text after it, the ids},
--   or {the whole text, false, its id in a list}.

local args = cmsgpack.unpack(ARGV[1])
for _, result in ipairs(args.results) do
  for _, id in ipairs(result[3]) do
    local key, payload = KEYS[1] .. id, result[2] and result[1] .. id .. result[2] or result[1]
    redis.call('SET', key, payload, unpack(args.expiry))
    redis.call('PUBLISH', key, payload)
  end
end
