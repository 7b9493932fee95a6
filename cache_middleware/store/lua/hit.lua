-- uses: store/counters
-- The start of look.lua. It stands before the other libraries, because Lua makes their functions
-- anew on every call, and a hit or a caller's miss needs none of them.
--
-- args.offer is {an entry's token, a key, its expiry}: if that entry answers, ARGV[2] is stored
-- under the key in place of a reply with the value. So a task's result needs no second round trip.

local pointers = namespace .. 'c:' .. args.call
local serials = call('HMGET', pointers, args.variant, 'f:' .. args.variant)

local function hit()
  local entry = not args.refresh and live_entry(serials[1])
  if not entry then return nil end
  local is_offered = args.offer and args.offer[1] == entry.token
  local value = is_offered or value_of(entry)
  if not value then return nil end

  local how = args.waited and 'shared' or 'hit'
  touch(entry)
  count(how, 1, entry.credits)
  if not is_offered then return {report, how, entry.serial, entry.token, value} end
  redis.call('SET', args.offer[2], ARGV[2], unpack(args.offer[3]))
  return {report, 'taken'}
end

local is_newcomer = not (args.waited or args.distrust)
local answer = is_newcomer and hit()
if answer then return answer end
if is_newcomer and not (serials[2] or args.token or args.counts_misses) then return {report, 'miss'} end
