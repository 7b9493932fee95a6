-- uses: store/base
-- Waiting calls, in the broker's own database, below the prefix in KEYS[1]. They never expire:
-- each is the only copy of a task, and stays until it is answered or back in its queue.
--
--   due         zset  flight by the time when a worker should look at it
--   <id>        hash  ticket -> the queue's key, \0, the message
--   <id>:plain  set   tickets that a result alone finishes; each is its call's task id
--   bell        list  holds an item while a flight is due

local due, wakeups = KEYS[1] .. 'due', KEYS[1] .. 'bell'
local calls = args.flight and KEYS[1] .. redis.sha1hex(args.flight)
local plain = calls and calls .. ':plain'

local function wake_a_worker()
  if call('LLEN', wakeups) == 0 then call('LPUSH', wakeups, 1) end
  call('PEXPIRE', wakeups, 1000)
end
