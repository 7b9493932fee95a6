-- uses: store/counters
-- Counts the hits that a process has gathered, and marks their entries as used.
-- args: used, serials in the order of their last use; group; once;
--   newest, the highest of the serials; tasks, each {task, hits, credits};
--   recent, each {age in ms, task, place, call}, oldest first.
-- Reply: nothing.

-- A purge takes the statistics and ends every entry. Hits from before it must not undo that.
local since = tonumber(call('HGET', stats, 'since')) or math.huge
local first_serial = tonumber(call('HGET', catalog, 'floor')) or math.huge
if since > args.newest / 1000 and first_serial > args.newest then return reply() end

touch_all(args.used)
if #args.tasks == 0 or is_repeat() then return reply() end
local total = 0
for _, each in ipairs(args.tasks) do
  local task, hits, credits = unpack(each)
  total = total + hits
  add(task, 'hit', hits)
  for counter, saved in pairs(credits) do add(task, counter, saved) end
end
add_to_minute('hit', total)

local calls = {}
for index, hit in ipairs(args.recent) do
  local age, task, place, name = unpack(hit)
  calls[index] = cmsgpack.pack({now - age, task, 'hit', 1, place, name, ''})
end
add_to_recent(calls)
return reply()
