-- uses: semantic/quotes
-- Reads the latest match records of one kind whose entries can still answer.
-- args: kind, most.  Reply: for each, its id, time, count, source, the source's call and scope,
--   the record, and the asked call with its text.

local found = {}
local listed = call('ZRANGE', namespace .. 'matches:' .. args.kind, 0, -1, 'REV', 'WITHSCORES')
for index = 1, #listed, 2 do
  if #found == args.most or checks > MOST_CHECKS then break end
  local match = follow(listed[index])
  local asked = match and call('HGET', quotes(match.holder), match.id .. ':asked')
  local source = asked and live_entry(match.source)
  local kept = source and call('HMGET', quotes(match.source), match.id, match.id .. ':calls')
  if kept and kept[1] then
    table.insert(found, {match.id, listed[index + 1], kept[2], source.serial, source.call, source.scope, kept[1], asked})
  end
end
return reply(found)
