-- uses: store/namespace
-- Checks records that an entry of another namespace was made from. It changes nothing.
-- args: needs, their serials.  Reply: ms until the first stops being fresh, or nil if one is gone.

local left = lifetime_of_sources()
return reply(left and math.min(left, WEEK) or false)
