-- uses: semantic/quotes
-- Erases the match records of one kind that one user asked for.
-- args: kind, owner.

local references = namespace .. 'matches:' .. args.kind
for _, reference in ipairs(call('ZRANGE', references, 0, -1)) do
  local match = follow(reference)
  if not match or match.owner == args.owner then erase(references, reference) end
end
return reply()
