-- uses: store/answers
-- Reads the old entry of a call whose run has failed, if it may still stand in.
-- args: task, call, variant; once; counted, the outcome under which the call was counted before.
-- Reply: stale, as in answers.lua; or nothing.

local entry = stored_entry(call('HGET', namespace .. 'c:' .. args.call, args.variant))
local value = entry and not entry.kind and (entry.fallback or 0) > now and value_of(entry)
if not value then return reply() end
if args.counted then count(args.counted, -1) end
touch(entry)
count('stale', 1)
return answer('stale', entry, value)
