-- Stores and announces a task's result, unless the backend holds a state for it already.
-- It is safe to send twice. KEYS[1]: the result's key. args: expiry. ARGV[2]: the result.
-- Reply: 1 if it is stored, or else nil.

local args = cmsgpack.unpack(ARGV[1])
if not redis.call('SET', KEYS[1], ARGV[2], 'NX', unpack(args.expiry)) then return false end
redis.call('PUBLISH', KEYS[1], ARGV[2])
return 1
