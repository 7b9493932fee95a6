-- uses: celery/parked_calls
-- Lets go of the plain followers that have their result, and picks the next ones.
-- args: flight; answered; withdrawn, to send through the queue instead; most.
-- Reply: how many of the answered were still waiting, and the next tickets.

local dismissed = 0
if #args.answered > 0 then
  call('SREM', plain, unpack(args.answered))
  dismissed = call('HDEL', calls, unpack(args.answered))
end
if #args.withdrawn > 0 then call('SREM', plain, unpack(args.withdrawn)) end
return {dismissed, call('SRANDMEMBER', plain, args.most)}
