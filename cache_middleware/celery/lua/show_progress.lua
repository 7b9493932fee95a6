-- Replaces unfinished results, each only if it is still as the client has read it.
-- It is safe to send twice.
-- KEYS[1]: the prefix of result keys.
-- args: expiry; results, each {a task id, the SHA-1 of what was read, the new text}.

local args = cmsgpack.unpack(ARGV[1])
for _, result in ipairs(args.results) do
  local key = KEYS[1] .. result[1]
  if redis.sha1hex(redis.call('GET', key) or '') == result[2] then
    redis.call('SET', key, result[3], unpack(args.expiry))
    redis.call('PUBLISH', key, result[3])
  end
end
