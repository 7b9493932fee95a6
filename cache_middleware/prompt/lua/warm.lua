-- uses: store/quota
-- The prefixes that the provider holds for a tenant: `warm`, a zset of digests by expiry.
-- args: prefixes, as {digest, lifetime in ms}; sent, once the provider has answered for them.
-- Reply: the first digest that is cold, if any. On a full server none is: nothing could be
-- recorded as warm there, so every call would wait for the one before it.

local MAX_PREFIXES = 1000
local warm = namespace .. 'warm'

if args.sent and server_has_room() then
  for _, prefix in ipairs(args.prefixes) do
    call('ZADD', warm, 'GT', digits(now + prefix[2]), prefix[1])
    keep(warm, now + prefix[2])
  end
  call('ZREMRANGEBYRANK', warm, 0, -MAX_PREFIXES - 1)
end

for _, prefix in ipairs(args.prefixes) do
  if (tonumber(call('ZSCORE', warm, prefix[1])) or 0) <= now then
    return reply(server_has_room() and prefix[1])
  end
end
return reply(false)
