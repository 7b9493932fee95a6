-- Gives an id to a server whose INFO is refused or has no replication id.
-- The id is in a key, and in the source of this script. A restart or a failover may keep the key
-- but loses the script, so the id holds for as long as EVALSHA finds the script.
-- KEYS[1]: the key.  ARGV[1], to take over: the id that no longer holds, or ''.
-- Reply: the id that is now in the key.

local WEEK = 604800000

if ARGV[1] == (redis.call('GET', KEYS[1]) or '') then redis.call('SET', KEYS[1], SERVER_ID) end
redis.call('PEXPIRE', KEYS[1], WEEK)
return redis.call('GET', KEYS[1])
