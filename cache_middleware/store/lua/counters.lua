-- uses: store/namespace
-- A tenant's statistics.
-- args: task, place, call, for what is counted; quiet, to count nothing; once, see is_repeat.
--
--   stats    hash    name, since, listed; and <task> \31 <counter> -> count
--                    and <task> \30 reason:<reason> -> when it was last counted
--                    and sent:<digit> -> a recent args.once
--   minutes  string  the last hour, a slot a minute: the minute, then a u32 for each outcome
--   recent   list    the latest calls, newest first

local stats = namespace .. 'stats'
local HOUR, RECENT_CALLS = 3600000, 25
-- Counters of tokens are named after models, which a task's caller may choose freely.
local MAX_COUNTERS = 5000

-- Keeps the statistics for another week. Each hour it also reports the tenant, in case the fleet's
-- lists have lost it.
local function keep_stats()
  call('PEXPIRE', stats, WEEK)
  local hour = digits(now / HOUR)
  if call('HGET', stats, 'listed') ~= hour then
    call('HSET', stats, 'listed', hour)
    call('HSETNX', stats, 'since', digits(now))
    must_report = true
  end
  if args.tenant ~= '' then call('HSETNX', stats, 'name', args.tenant) end
end

-- Every flight begins with its tenant's statistics in place. A leader that finds none has
-- outlived a purge, and must not bring the tenant back by counting.
local function is_purged()
  return call('EXISTS', stats) == 0
end

-- Whether the script has been sent again after a lost reply, and so has counted already.
-- args.once is a random token. A repeat comes at once, so sixteen of them are remembered.
local was_sent
local function is_repeat()
  if was_sent == nil and args.once then
    local field = 'sent:' .. args.once:sub(1, 1)
    was_sent = call('HGET', stats, field) == args.once
    if call('HSET', stats, field, args.once) == 1 then keep_stats() end
  end
  return was_sent
end

-- Adds to one counter of a task.
local function add(task, counter, amount)
  if is_repeat() then return end
  local field = task .. '\31' .. counter
  if counter:find('^reason:') then call('HSET', stats, task .. '\30' .. counter, digits(now)) end
  if call('HINCRBY', stats, field, digits(amount)) ~= amount then return end
  if counter:find('^llm:') and call('HLEN', stats) > MAX_COUNTERS then call('HDEL', stats, field) end
  keep_stats()
end

-- Adds to the chart of the last hour. A slot that still holds an older minute is cleared first.
local function add_to_minute(outcome, amount)
  local columns = {hit = 1, stale = 1, semantic_hit = 2, shared = 3, miss = 4, uncached = 5}
  local minutes, minute = namespace .. 'minutes', math.floor(now / 60000)
  local slot = minute % 60 * 192
  local function increase()
    return call('BITFIELD', minutes, 'SET', 'u32', digits(slot), digits(minute), 'OVERFLOW', 'SAT',
      'INCRBY', 'u32', digits(slot + 32 * columns[outcome]), digits(amount))[1]
  end
  if increase() ~= minute then
    call('SETRANGE', minutes, slot / 8 + 4, string.rep('\0', 20))
    increase()
    call('PEXPIRE', minutes, HOUR)
    keep_stats()
  end
end

-- Each is a packed {time, task, outcome, calls, place, key, reason}. The oldest comes first.
local function add_to_recent(calls)
  local recent = namespace .. 'recent'
  local length = call('LPUSH', recent, unpack(calls))
  if length > 2 * RECENT_CALLS then call('LTRIM', recent, 0, RECENT_CALLS) end
  if length <= RECENT_CALLS or length > 2 * RECENT_CALLS then call('PEXPIRE', recent, 24 * HOUR) end
end

-- Counts `amount` calls of args.task. Each saved what `credits` lists; -1 takes one back.
-- `kind` is that of the record that answered: a hit on one with a kind is a remembered error.
local function count(outcome, amount, credits, reason, kind)
  if args.quiet or is_repeat() then return end
  add(args.task, outcome, amount)
  add_to_minute(outcome, amount)
  for counter, saved in pairs(credits or {}) do add(args.task, counter, saved * amount) end
  if reason then add(args.task, 'reason:' .. reason, amount) end
  if kind and outcome == 'hit' then
    reason = 'remembered_error'
    add(args.task, reason, amount)
  end
  if amount < 0 then return end
  add_to_recent({cmsgpack.pack({now, args.task, outcome, amount, args.place or '', args.call or '', reason or ''})})
end
