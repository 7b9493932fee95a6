-- uses: store/answers store/leases
-- What has become of a flight, for those who wait for it. It changes nothing.
-- args: call, variant; serial; want_value.
-- Reply: running, whether in back-off, the leader's task id | shared, as in answers.lua | over

local flight = open_flight(args.serial)
if flight and is_running(flight) then
  return reply('running', flight.backing_off and 1 or 0, flight.leader or false)
end

local outcome = args.want_value and outcome_of(args.serial)
local value = outcome and not outcome.kind and value_of(outcome)
if value then return answer('shared', outcome, value) end
return reply('over')
