-- What every script starts from: its named arguments, a forgiving call and the server's clock.
-- ARGV[1] is always the table `args`, packed. Times are in ms, by the server's clock.

local args = cmsgpack.unpack(ARGV[1])
local WEEK = 604800000

-- Lua would print a large number with an exponent.
local function digits(number)
  return string.format('%d', number)
end

-- A key that holds junk is lost bookkeeping: it goes, and the command meets an empty key.
local function call(command, key, ...)
  local reply = redis.pcall(command, key, ...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if not (reply.err:find('WRONGTYPE') or reply.err:find('hash value is not')) then error(reply) end
  redis.call('UNLINK', key)
  return redis.call(command, key, ...)
end

-- The time. Some hosted servers refuse TIME in scripts, so it is worked out from a key's expiry:
-- that of `key`, if it has one, or else of a key that is made for the purpose.
local function read_clock(key)
  local left = key and tonumber(redis.pcall('PTTL', key)) or 0  -- an ACL rule may lack PTTL
  if left > 0 then return redis.call('PEXPIRETIME', key) - left end
  key = KEYS[1] .. 'clock'
  redis.call('SET', key, '', 'PX', WEEK)
  local now = redis.call('PEXPIRETIME', key) - redis.call('PTTL', key)
  redis.call('UNLINK', key)
  return now
end

-- A key gets this much more life than it needs, so that the next writes can leave it alone.
local SPARE_LIFE = 100

-- Makes a key live until a moment at least.
local function keep(key, moment)
  if call('PEXPIRETIME', key) < moment then call('PEXPIREAT', key, digits(moment + SPARE_LIFE)) end
end

-- Reads a field that must hold a packed table; anything else counts as missing.
local function unpacked(packed)
  if not packed then return nil end
  local ok, value = pcall(cmsgpack.unpack, packed)
  return ok and type(value) == 'table' and value or nil
end
