-- uses: store/base
-- A worker posts its report, and clears away those that have lapsed. Equal reports are one.
-- KEYS[1]: the sorted set id -> when it lapses. KEYS[1]:text is the hash id -> report.
-- args: id, text, lifetime in milliseconds.
-- Reply: 1 if the report is new and stands beside others.

local MOST = 1000
local ids, texts = KEYS[1], KEYS[1] .. ':text'
local now = read_clock(ids)

local lapsed = call('ZCOUNT', ids, '-inf', digits(now))
local surplus = math.min(MOST, math.max(lapsed, call('ZCOUNT', ids, '-inf', '+inf') - MOST + 1))
for _, id in ipairs(surplus > 0 and call('ZRANGE', ids, 0, surplus - 1) or {}) do
  call('ZREM', ids, id)
  call('HDEL', texts, id)
end

local is_new = call('ZADD', ids, digits(now + args.lifetime), args.id) == 1
call('HSET', texts, args.id, args.text)
call('PEXPIRE', ids, args.lifetime)
call('PEXPIRE', texts, args.lifetime)
return is_new and call('ZCOUNT', ids, '-inf', '+inf') > 1 and 1 or 0
