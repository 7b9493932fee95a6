-- uses: store/quota
-- Where match records live. Their texts lie with the entries that they quote, and go with them.
--
--   matches:<kind>  zset  references, by the time of their latest call
--   q:<serial>      hash  <id> -> a record; <id>:calls -> its count; <id>:asked -> its asked text
--
-- A reference is <source>:<holder>:<owner>:<id>. The source is the entry that was compared. The
-- holder keeps the asked text: the source again, or after a refusal the call's own entry.

local function follow(reference)
  local source, holder, owner, id = reference:match('^(%d+):(%d+):(.*):(%x+)$')
  return id and {source = source, holder = holder, owner = owner, id = id}
end

local function quotes(serial)
  return namespace .. 'q:' .. serial
end

local function erase(references, reference)
  local match = follow(reference)
  if match then
    call('HDEL', quotes(match.source), match.id, match.id .. ':calls')
    call('HDEL', quotes(match.holder), match.id .. ':asked')
  end
  call('ZREM', references, reference)
end
