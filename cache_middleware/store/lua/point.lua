-- Tells the readers of one task id where its chunks are. It is safe to send twice.
-- KEYS[1]: a hash, own | followed -> a pointer, and <role>:by -> who has written it.
-- args: writer, role, lifetime.  ARGV[2]: the pointer, or nothing to remove the writer's own.

local args = cmsgpack.unpack(ARGV[1])
local by = args.role .. ':by'
if ARGV[2] ~= '' then
  redis.call('HSET', KEYS[1], args.role, ARGV[2], by, args.writer)
  redis.call('PEXPIRE', KEYS[1], args.lifetime)
elseif redis.call('HGET', KEYS[1], by) == args.writer then
  redis.call('HDEL', KEYS[1], args.role, by)
end
