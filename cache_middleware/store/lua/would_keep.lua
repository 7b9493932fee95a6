-- uses: store/entries
-- Asks, before a large value is uploaded, whether it could be kept.
-- args: size, ttl, limits.  Reply: the reason why not, or nil.

return reply(refusal(args.size) or false)
