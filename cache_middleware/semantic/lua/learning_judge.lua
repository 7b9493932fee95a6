-- uses: semantic/learning
-- Takes one of today's judgements, before it is made. A repeat takes a second one.
-- args: task; most.
-- Reply: 1, if one was left.

local judged = judged_today()
if is_purged() or judged >= args.most then return reply() end
call('HSET', stats, 'judged\29' .. args.task, today .. ' ' .. digits(judged + 1))
return reply(1)
