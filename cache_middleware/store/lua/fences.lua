-- uses: store/namespace
-- Where users store entries themselves, no flight stands between a miss and its value. So an
-- invalidation leaves a mark, a miss is told the mark, and a value is kept only under the same one.
-- args: task, call; fence_digits, how many digits of a call's name choose its mark.

local fences, DAY = namespace .. 'fences', 86400000

local function mark_field()
  return args.task .. args.call:sub(1, args.fence_digits)
end

local function read_mark()
  return call('HGET', fences, mark_field()) or '0'
end

local function raise_mark()
  call('HSET', fences, mark_field(), digits(math.max(micros, (tonumber(read_mark()) or 0) + 1)))
  call('PEXPIRE', fences, DAY)
end
