-- Reads what point.lua has written. As a script, it can be sent with many others to any shard.

return redis.call('HMGET', KEYS[1], 'own', 'followed')
