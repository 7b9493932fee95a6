-- uses: store/counters
-- Reads the plain, fresh entries of many calls of one task. The other calls go on to look.lua.
-- args: task, place; once; calls; variant, or variants with one for each call.
-- Reply: a list with the value of each call, or nil; a list with their serials; a list
--   of serial and span, for those that were traced.

local values, serials, hits, credits = {}, {}, 0, {}
local touched, spans = {}, {}

for index, name in ipairs(args.calls) do
  local entry = checks < MOST_CHECKS
    and live_entry(call('HGET', namespace .. 'c:' .. name, args.variant or args.variants[index]))
  local is_plain = entry and not (entry.kind or entry.large or entry.needs or entry.foreign)
  local value = is_plain and value_of(entry) or false
  values[index], serials[index] = value, value and entry.serial
  if value then
    hits = hits + 1
    if entry.span then spans[#spans + 1] = {entry.serial, entry.span} end
    touched[hits] = entry.serial
    for counter, saved in pairs(entry.credits or {}) do credits[counter] = (credits[counter] or 0) + saved end
  end
end

if hits > 0 then
  touch_all(touched)
  count('hit', hits)
  for counter, saved in pairs(credits) do add(args.task, counter, saved) end
end
return reply(values, serials, spans)
