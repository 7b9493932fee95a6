-- uses: store/entries
-- Stores an entry that no flight produced.
-- args: the key; token, ttl, large, limits.  ARGV[2]: the value.
-- Reply: the refusal, whether still over the quota.

local refused = refusal(size_of(args))
if refused then
  discard_upload()
  return reply(refused, 0)
end
local record = new_record()
return reply(false, settle(record, not args.large and ARGV[2], size_of(record), args.ttl, 0) and 1 or 0)
