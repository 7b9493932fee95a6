-- What every script starts from: its named arguments, the server's clock and a forgiving call.

local args = cmsgpack.unpack(ARGV[1])
local clock = redis.call('TIME')
local micros = clock[1] * 1000000 + clock[2]
local now = math.floor(micros / 1000)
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

-- Makes a key live until a moment at least.
local function keep(key, moment)
  if call('PEXPIRETIME', key) < moment then call('PEXPIREAT', key, digits(moment)) end
end

-- Reads a field that must hold a packed table; anything else counts as missing.
local function unpacked(packed)
  if not packed then return nil end
  local ok, value = pcall(cmsgpack.unpack, packed)
  return ok and type(value) == 'table' and value or nil
end
