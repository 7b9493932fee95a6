-- uses: store/hit store/leases
-- The one step in front of every call: hit, follow or lead.
-- args: the key (task, call, variant, tags); the caller (id, attempt, can_retry, ancestors);
--   waited, the flight that it has followed; follow, and token with lease: what it may do;
--   refresh; distrust, a record whose value it could not read, and the outcome to take back.
-- Reply: hit | shared | error, serial, token, value
--        follow, serial, whether in back-off, age in ms
--        taken
--        lead, serial
--        miss | rerun | own_key

if args.distrust then
  local record = drop(args.distrust)
  if args.take_back then count(args.take_back, -1, record and record.credits) end
end

local outcome = args.waited and outcome_of(args.waited)
if outcome and not (outcome.kind == 'direct_error' and args.can_retry) then
  local value = value_of(outcome)
  served(outcome, 1)
  if outcome.kind == 'rerun' then return reply('rerun') end
  if value and outcome.kind then return reply('error', outcome.serial, outcome.token, value) end
  if value then
    count('shared', 1, outcome.credits)
    return reply('shared', outcome.serial, outcome.token, value)
  end
end

answer = not is_newcomer and hit()
if answer then return answer end
if args.counts_misses then count('miss', 1) end

local flight = read_record(serials[2])
if flight then
  local is_own_retry = args.id and flight.leader == args.id and args.attempt > flight.attempt
  if flight.size or not is_vouched_for(flight) or (args.refresh and not is_own_retry) then
    drop(flight.serial)
    flight = nil
  elseif flight.expires > now and not is_own_retry then
    if not args.follow then return reply('miss') end
    for _, serial in ipairs(args.ancestors or {}) do
      if serial == flight.serial then return reply('own_key') end
    end
    if args.waited ~= flight.serial then
      flight.followers = (flight.followers or 0) + 1
      extend(flight, 0)
    end
    return reply('follow', flight.serial, flight.backing_off and 1 or 0, now - flight.serial / 1000)
  end
end
if not args.token then return reply('miss') end

if flight then  -- taking over keeps the serial, and with it the followers
  if args.waited == flight.serial and flight.followers then
    flight.followers = flight.followers > 1 and flight.followers - 1 or nil
  end
else
  drop_up_to(flights, now - LAPSE_GRACE, 4)
  flight = new_record()
  call('HSET', pointers, 'f:' .. args.variant, flight.serial)
  if not args.quiet and call('EXISTS', stats) == 0 then keep_stats() end  -- lists its tenant
end
flight.token, flight.leader, flight.attempt = args.token, args.id, args.attempt
flight.expires, flight.backing_off = nil, nil
extend(flight, now + args.lease)
return reply('lead', flight.serial)
