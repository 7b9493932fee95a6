-- uses: store/leases
-- What has been learned lies in records, so that quotas, sweeps and purges treat it as they treat
-- entries. Each is found by a tag that no other has, and lives for a week after its last change.
--
--   args.evidence  a task's log of checked proposals; and model, suspicion, last
--   args.examples  a partition's log of requests, each behind its owner's mark; and erasures
--   args.permit    only entries younger than it may give learned hits. It carries the scope's
--                  tag, so that any invalidation in the scope ends it
--   args.barrier   while it lasts, the call gets no learned hit. See learning_bar.lua
--
-- A log's value is a hash: first and next, and a row under each number from first up to next.

local ROW_BYTES, OWNER_BYTES, DAY = 90, 8, 86400000
local today = digits(now / DAY)

local function find(tag)
  local record = read_record(call('ZRANGE', namespace .. 't:' .. tag, -1, -1)[1])
  return record and record.expires > now and is_listed(record) and record or nil
end

local function fields(record)
  return namespace .. 'v:' .. record.token
end

local function number(record, field)
  return tonumber(call('HGET', fields(record), field)) or 0
end

-- Renews a record whose value has grown by `bytes`, and evicts down to the quota.
local function save(record, bytes, lifetime)
  local size = record.size or 0
  call('HINCRBY', catalog, 'bytes', digits(-size))
  if size == 0 then bytes = bytes + RECORD_BYTES + TAG_BYTES * #record.tags end
  args.token = record.token
  settle(record, false, size + bytes, 0, lifetime or WEEK)
end

-- It must be saved before anything is evicted. The first tag is its own.
local function create(...)
  args.tags, args.call, args.variant = {...}, ..., '-'
  local record = new_record()
  record.token = 'learning' .. record.serial
  return record
end

-- Examples go with the evidence: when that starts again, they are of answers that have changed.
local function find_examples(evidence)
  local examples = evidence and find(args.examples)
  return examples and tonumber(examples.serial) > tonumber(evidence.serial) and examples or nil
end

-- The entry args.source, if it may give a learned hit. args.max_age is in ms.
local function learned_source()
  local entry, permit = args.source and live_entry(args.source), find(args.permit)
  if not (entry and permit) or entry.kind or tonumber(entry.serial) < tonumber(permit.serial) then return nil end
  if entry.scope ~= args.scope or entry.member:sub(1, #args.partition) ~= args.partition then return nil end
  return tonumber(entry.serial) / 1000 > now - (args.max_age or now) and entry or nil
end

-- It lies with the statistics, so that neither a deploy nor an eviction grants more.
local function judged_today()
  local day, judged = (call('HGET', stats, 'judged\29' .. args.task) or ''):match('^(%d+) (%d+)$')
  return day == today and tonumber(judged) or 0
end

-- For dashboards. See learning/reports.py.
local function set_status(status)
  if not is_purged() then call('HSET', stats, 'learning\29' .. args.task, status) end
end
