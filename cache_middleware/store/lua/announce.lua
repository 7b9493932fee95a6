-- uses: store/base
-- A worker says which version of each task it runs. The youngest worker that is alive prevails.
-- KEYS[1]: the hash task -> {version, started, seen}.
-- args: versions, empty for a task without a cache; started, from its first reply.
-- Reply: started, and whether it replaced one.

local SILENT_AFTER = 15000
local now = read_clock(KEYS[1])
local started, replaced = args.started or now, 0

for task, version in pairs(args.versions) do
  local known = unpacked(call('HGET', KEYS[1], task))
  local is_same = known and known.version == version
  local is_outdated = known and (known.started < started or known.seen < now - SILENT_AFTER)
  if is_same or is_outdated or (not known and version ~= '') then
    if known and not is_same then replaced = 1 end
    local since = is_same and math.max(started, known.started) or started
    call('HSET', KEYS[1], task, cmsgpack.pack({version = version, started = since, seen = now}))
  end
end
call('PEXPIRE', KEYS[1], WEEK)
return {started, replaced}
