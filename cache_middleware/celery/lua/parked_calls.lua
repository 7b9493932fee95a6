-- uses: store/base
-- Waiting calls, in the broker's own database, below the prefix in KEYS[1]. They never expire:
-- each is the only copy of a task, and stays until it is answered or back in its queue.
-- <id> is the SHA-1 of a flight's name. A ticket names one call.
--
--   due                  zset    flights, by the time when a worker should look at them
--   <id>                 hash    ticket -> the queue's key, \0, the message
--   <id>:plain           set     tickets that a result alone finishes; each is its call's task id
--   <id>:large           hash    ticket -> the queue's key, for messages too large for a script
--   message:<ticket>     list    one such message
--   large                set     flights that have such messages
--   queue:<name>         set     <id><ticket> of each call that came by this queue, for autoscalers
--   queues               set     those names
--   receipt:<ticket>     string  kept briefly, so that parking twice parks once
--   workers              zset    who serves these keys, by the time when it counts as gone
--   bell                 list    holds an item while a flight is due

local prefix = KEYS[1]
local now = read_clock()
local due, wakeups, workers = prefix .. 'due', prefix .. 'bell', prefix .. 'workers'
local queues, large_flights = prefix .. 'queues', prefix .. 'large'

local function wake_a_worker()
  if call('LLEN', wakeups) == 0 then call('LPUSH', wakeups, 1) end
  call('PEXPIRE', wakeups, 1000)
end

local function has_worker()
  return call('ZCOUNT', workers, digits(now), '+inf') > 0
end

-- Takes calls of one flight out of a queue's count.
local function uncount(queue, members)
  local key = prefix .. 'queue:' .. queue
  call('SREM', key, unpack(members))
  if call('EXISTS', key) == 0 then call('SREM', queues, queue) end
end

-- Removes calls of the flight `id`, and returns how many were there.
local function remove(id, tickets)
  if #tickets == 0 then return 0 end
  local calls, members, messages = prefix .. id, {}, {}
  for index, ticket in ipairs(tickets) do
    members[index], messages[index] = id .. ticket, prefix .. 'message:' .. ticket
  end
  for _, queue in ipairs(call('SMEMBERS', queues)) do uncount(queue, members) end
  call('SREM', calls .. ':plain', unpack(tickets))
  local large = call('HDEL', calls .. ':large', unpack(tickets))
  if large > 0 then call('UNLINK', unpack(messages)) end
  return large + call('HDEL', calls, unpack(tickets))
end

local function forget_if_empty(flight)
  local calls = prefix .. redis.sha1hex(flight)
  if call('EXISTS', calls, calls .. ':large') > 0 then return false end
  call('ZREM', due, flight)
  call('SREM', large_flights, flight)
  call('UNLINK', calls .. ':plain')
  return true
end
