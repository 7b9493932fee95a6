-- uses: store/counters
-- Answering a call from a record. Every reply that carries a value is made here.

-- What few records have. See `Stored` in store/values.py.
local function details_of(record, should_renew)
  local is_outcome = not (record.fresh and record.fresh > now)
  if not (record.kind or record.needs or record.foreign or record.span or record.stream or is_outcome) then return nil end
  return cmsgpack.pack({kind = record.kind, needs = record.needs, foreign = record.foreign,
    is_outcome = is_outcome, should_renew = should_renew, span = record.span, stream = record.stream})
end

-- `outcome` is hit, semantic_hit, shared or stale. `value` comes from value_of.
local function answer(outcome, record, value, should_renew)
  return reply(outcome, record.serial, record.token, value, details_of(record, should_renew))
end

-- Counts a call that an entry has answered, and keeps the entry from being evicted.
local function count_use(outcome, entry)
  touch(entry)
  if entry.kind ~= 'private' then count(outcome, 1, entry.credits, nil, entry.kind) end
end
