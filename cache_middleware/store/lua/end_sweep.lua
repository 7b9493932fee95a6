-- uses: store/base
-- Records a sweep, and gives up the right that begin_sweep.lua took.
-- args: token; summary, as JSON.  Reply: nothing.

local lock = KEYS[1] .. 'sweeping'
call('SET', KEYS[1] .. 'sweep', args.summary, 'PX', WEEK)
if call('GET', lock) == args.token then call('UNLINK', lock) end
