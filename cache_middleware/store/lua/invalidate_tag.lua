-- uses: store/quota
-- One step of invalidating a tag. The first sets a fence that ends all of its records at once;
-- the others only free memory and count.
-- args: tag; first, in the first step.  Reply: live entries dropped, whether more is left.

local tag = namespace .. 't:' .. args.tag
if args.first then
  call('HDEL', catalog, 'sig:' .. args.tag)
  if call('EXISTS', flights, catalog) == 2 then  -- a running body may yet name the tag
    call('HSET', catalog, fence_field(args.tag), digits(next_serial()))
  end
end
if args.first and call('EXISTS', tag) == 1 then
  call('ZADD', tag, 'GT', digits(next_serial()), 'fence')
  keep_catalog(now + LAPSE_GRACE)
end

local fence = call('ZSCORE', tag, 'fence')
local more = fence and drop_up_to(tag, tonumber(fence) - 1)
if not more then
  call('ZREM', tag, 'fence')
  give_back()
end
return reply(dropped.entries, more and 1 or 0)
