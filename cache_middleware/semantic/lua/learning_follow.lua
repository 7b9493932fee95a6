-- uses: semantic/learning semantic/enlisting
-- Tells a process what has been learned since it last asked. With args.serial, it also enlists
-- that flight.
-- args: the tags; task, scope; epoch and cursor, of the process's copy of the examples; page.
-- Reply: whether the flight is still there, whether the call is barred; the evidence's serial, its
--   model, suspicion and today's judgements; the examples' epoch, the next cursor, whether more is
--   left, and rows.

local is_enlisted = args.serial and enlist() and 1 or 0
local is_barred = find(args.barrier) and 1 or 0
local evidence = find(args.evidence)
local state = evidence and call('HMGET', fields(evidence), 'model', 'suspicion') or {}

local examples, epoch, cursor, stop, rows = find_examples(evidence), '', 0, 0, {}
if examples then
  local log = call('HMGET', fields(examples), 'first', 'next', 'erasures')
  epoch, stop = examples.serial .. ':' .. (log[3] or 0), tonumber(log[2]) or 0
  cursor = math.max(tonumber(log[1]) or 0, epoch == args.epoch and args.cursor or 0)
  local numbers = {}
  while cursor < stop and #numbers < args.page do
    numbers[#numbers + 1], cursor = digits(cursor), cursor + 1
  end
  if numbers[1] then rows = call('HMGET', fields(examples), unpack(numbers)) end
end
return reply(is_enlisted, is_barred, evidence and evidence.serial or '', state[1] or false, state[2] or 0,
  judged_today(), epoch, cursor, cursor < stop and 1 or 0, rows)
