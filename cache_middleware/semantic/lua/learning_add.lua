-- uses: semantic/learning
-- Keeps what one run of the body has taught. It is safe to send twice.
-- args: the tags; task, limits; status, and first_status for new evidence;
--   serial, the run's flight or entry; as for learned_source;
--   seen, the serial of the evidence that the proposal was made on; surprise, alarm; is_audit,
--   is_wrong; judged, judged_micros; owner or shared, a further tag for the examples;
--   most_examples, most_evidence.
-- ARGV[2]: the example.  ARGV[3]: the evidence.  Either may be empty.
-- Reply: the evidence's serial and how many rows it has had, if it has just got one.

local example, check = ARGV[2], ARGV[3]
if is_purged() then return reply() end
local evidence = find(args.evidence)
if evidence and call('HGET', fields(evidence), 'last') == args.serial then return reply() end

local could_be_served = learned_source() ~= nil
if args.is_audit and could_be_served then
  add(args.task, 'audit', 1)
  if args.is_wrong then add(args.task, 'audit_wrong', 1) end
end
if (args.judged or 0) > 0 then
  add(args.task, 'judgement', args.judged)
  add(args.task, 'saved_micros', -args.judged_micros)
end
if not server_has_room(#example + #check) then return reply() end

-- Returns by how many bytes the log has grown. No log takes more than a quarter of the quota: one
-- that a smaller quota has left too long loses up to MOST_TRIMMED rows at a time.
local MOST_TRIMMED = 64
local function append(log, row, most)
  local key, bytes, first = fields(log), #row + ROW_BYTES, number(log, 'first')
  local next = call('HINCRBY', key, 'next', 1)
  call('HSET', key, digits(next - 1), row)
  local excess = math.min(math.ceil(next - first - math.min(most, read_quota() / 4 / bytes)), MOST_TRIMMED)
  if excess <= 0 then return bytes end
  call('HINCRBY', key, 'first', excess)
  for at = first, first + excess - 1 do
    local length = call('HSTRLEN', key, digits(at))
    bytes = bytes - (length + ROW_BYTES) * call('HDEL', key, digits(at))
  end
  return bytes
end

local is_current = evidence and evidence.serial == args.seen
local suspicion = evidence and math.max(0, number(evidence, 'suspicion') + (is_current and args.surprise or 0))
if evidence and suspicion > args.alarm then
  drop(evidence.serial)
  add(args.task, 'relearning', 1)
  evidence, is_current = nil, false
end
if not evidence then
  evidence, suspicion = create(args.evidence), 0
  set_status(args.first_status)
elseif is_current then
  set_status(args.status)
end
call('HSET', fields(evidence), 'last', args.serial, 'suspicion', suspicion)
local checks, growth = false, 0
if is_current and check ~= '' then
  -- Its last byte is the number of calls that it stands for among those that could be served.
  growth = append(evidence, could_be_served and check or check:sub(1, -2) .. '\0', args.most_evidence)
  checks = number(evidence, 'next')
end
save(evidence, growth)

-- A run that has gone may have been invalidated or forgotten, and its vector must not come back.
local run = read_record(args.serial)
if example ~= '' and run and is_vouched_for(run) then
  local examples, barrier = find_examples(evidence), find(args.barrier)
  if barrier then drop(barrier.serial) end
  if not examples then
    local outdated = find(args.examples)
    if outdated then drop(outdated.serial) end
    examples = create(args.examples, args.owner or args.shared)
  end
  add(args.task, 'example', 1)
  growth = append(examples, example, args.most_examples)
  -- Most partitions, such as those of chats, never get a second example.
  local is_alone = number(examples, 'next') == 1
  save(examples, growth, is_alone and DAY or WEEK)
  if not is_alone then save(find(args.permit) or create(args.permit, args.scope), 0) end
end
return reply(evidence.serial, checks)
