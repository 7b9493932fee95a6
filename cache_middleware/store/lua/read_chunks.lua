-- uses: store/namespace
-- Reads the next chunks of a run. See append.lua.
-- args: token, or flight and origin for the run that leads it; known, the token of which `read` were read.
-- Reply: the token, or nil if the flight has no chunks to show; some chunks.

local PAGE, MOST_CHUNKS, MOST_BYTES = 16, 1024, 256 * 1024

local record = read_record(args.flight)
if record and not is_vouched_for(record) then record = nil end
local ended = record and record.stream
local token = args.token or record and record.live or ended and ended[2] == args.origin and ended[3]
if not token then return reply(false, {}) end

local first, chunks, bytes = token == args.known and -2 - args.read or -2, {}, 0
repeat
  local page = call('LRANGE', namespace .. 'v:' .. token, first - #chunks - PAGE + 1, first - #chunks)
  for index = #page, 1, -1 do chunks[#chunks + 1], bytes = page[index], bytes + #page[index] end
until #page < PAGE or #chunks >= MOST_CHUNKS or bytes >= MOST_BYTES
return reply(token, chunks)
