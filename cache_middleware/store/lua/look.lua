-- uses: store/answers store/leases store/fences
-- first: store/hit
-- The one step in front of every call: hit, follow or lead. It is safe to send twice.
-- args: the key (task, call, variant, tags, signature);
--   what the caller may do: follow; token, with lease, patience and has_limit, to lead;
--   who it is: id, span, attempt, batch, can_retry, ancestors, is_read, counts_misses; follower, its task id;
--   fence_digits, if it stores values itself: see fences.lua;
--   refresh or renew; waited, term, leaders and after: see `Ticket` in store/flights.py;
--   prepared: {an entry's token, a key, its expiry}. If that entry answers, ARGV[2] is stored
--     under the key in place of a reply with the value, which saves a task's result a round trip.
-- Reply: hit | shared | stale, then as in answers.lua
--        follow, serial, term, leaders, after, whether in back-off, age in ms, the leader's span
--        lead, serial, and whether to send a sample of the key: see store/changes.py
--        prepared, the entry's span
--        miss, and with fence_digits the mark
--        rerun | own_key
--        plain_hit, then as in hit.lua

local MOST_LEADERS = 2  -- a follower waits for a leader and one successor, then runs by itself

args.once = args.token
local pointers = namespace .. 'c:' .. args.call
local serials = call('HMGET', pointers, args.variant, 'f:' .. args.variant)

-- refresh() accepts only a run that began after it was called.
local function is_new_enough(record)
  return not args.refresh or (args.after and tonumber(record.serial) > tonumber(args.after))
end

-- 1. The outcome of the flight that the caller has followed.
local outcome = args.waited and outcome_of(args.waited)
if outcome then
  local value = value_of(outcome)
  if args.quiet or not is_repeat() then served(outcome, 1) end
  if is_new_enough(outcome) and not (outcome.kind == 'direct_error' and args.can_retry) then
    if outcome.kind == 'rerun' then return reply('rerun') end
    if value then
      count_use('shared', outcome)
      return answer('shared', outcome, value)
    end
  end
end

-- 2. An entry.
local entry = stored_entry(serials[1])
local is_fresh = entry and entry.fresh > now
if is_fresh and is_new_enough(entry) and not args.renew then
  local is_prepared = args.prepared and args.prepared[1] == entry.token and not entry.foreign
  local value = is_prepared or value_of(entry)
  if value then
    local how = args.waited and 'shared' or 'hit'
    count_use(how, entry)
    if not is_prepared then return answer(how, entry, value) end
    redis.call('SET', args.prepared[2], ARGV[2], unpack(args.prepared[3]))
    return reply('prepared', entry.span or false)
  end
end

local flight = open_flight(serials[2])
if flight and args.token and flight.token == args.token then return reply('lead', flight.serial) end

-- 3. A stale entry. The caller that finds no renewal under way or held back starts one.
local is_renewable = entry and not is_fresh and (entry.renewable or 0) > now
local stale_value = is_renewable and not (args.refresh or args.renew) and value_of(entry)
if stale_value then
  local should_renew = not (flight and is_running(flight)) and (entry.renew_at or 0) <= now
  if should_renew then
    entry.renewals = (entry.renewals or 0) + 1
    back_off_renewal(entry)
  end
  count_use('stale', entry)
  return answer('stale', entry, stale_value, should_renew)
end
if args.counts_misses then count('miss', 1) end
if args.fence_digits then return reply('miss', read_mark()) end

-- 4. A flight to follow.
local is_own_retry = flight and args.id and flight.leader == args.id and args.attempt > flight.attempt
if flight and not is_own_retry then
  local is_own_run = false
  for _, name in ipairs(args.ancestors or {}) do  -- messages of 0.1.0 hold bare serials
    is_own_run = is_own_run or name == namespace .. flight.serial or name == flight.batch or name == flight.serial
  end
  local is_followed = args.waited == flight.serial
  local is_behind = args.refresh and not is_new_enough(flight)

  if args.refresh and (is_own_run or not flight.is_refresh or (is_behind and not is_running(flight))) then
    flight = nil  -- overtaken
  elseif is_running(flight) then
    if not args.follow then return reply('miss') end
    if is_own_run then return reply('own_key') end
    local term, leaders = flight.term or 0, args.leaders or 0
    if not (is_behind or (is_followed and args.term == term)) then leaders = leaders + 1 end
    if leaders > MOST_LEADERS then return reply('rerun') end
    if not is_followed then
      flight.followers = (flight.followers or 0) + 1
      flight.is_read = flight.is_read or args.is_read
      if args.follower and not is_behind then
        call('LPUSH', namespace .. 'w:' .. flight.serial, args.follower)
        flight.has_ids = true
      end
      extend(flight, 0)
    end
    return reply('follow', flight.serial, term, leaders, is_behind and flight.serial or args.after or false,
      flight.backing_off and 1 or 0, math.max(now - flight.serial / 1000, 0), flight.span or false)
  elseif is_followed and flight.has_limit and is_overdue(flight) then
    return reply('rerun')  -- a successor would meet the same time limit
  end
end
if not args.token or (args.renew and not is_own_retry and (is_fresh or not entry)) then
  return reply('miss')
end

-- 5. Lead. Taking a flight over keeps its serial, and with it its followers.
if flight then
  if not is_own_retry then flight.term = (flight.term or 0) + 1 end
  for _, tag in ipairs(args.tags) do  -- its user may be another. The first and last tag keep their places
    if call('ZADD', namespace .. 't:' .. tag, flight.serial, flight.serial) == 1 then table.insert(flight.tags, 2, tag) end
  end
  if args.waited == flight.serial and flight.followers then
    flight.followers = flight.followers > 1 and flight.followers - 1 or nil
  end
else
  local previous = read_record(serials[2])
  if previous and not previous.size then drop(previous.serial) end
  drop_up_to(flights, now - LAPSE_GRACE, 4)
  flight = new_record()
  flight.is_refresh = args.refresh
  call('HSET', pointers, 'f:' .. args.variant, flight.serial)
  if not args.quiet and call('EXISTS', stats) == 0 then keep_stats() end  -- lists its tenant
end
flight.token, flight.leader, flight.attempt, flight.batch = args.token, args.id, args.attempt, args.batch
flight.span = args.span
flight.deadline, flight.has_limit = now + args.patience, args.has_limit
flight.is_read = flight.is_read or args.is_read
flight.expires, flight.backing_off, flight.live = nil, nil, nil
extend(flight, now + args.lease)

-- A task that has never hit is sampled from its 9th miss to its 20th, and then at every 50th.
local name = args.task .. '\31'
local counts = call('HMGET', stats, name .. 'hit', name .. 'semantic_hit', name .. 'shared', name .. 'stale', name .. 'miss')
local misses = not (counts[1] or counts[2] or counts[3] or counts[4]) and tonumber(counts[5]) or 0
return reply('lead', flight.serial, misses >= 8 and (misses < 20 or misses % 50 == 0) and 1 or 0)
