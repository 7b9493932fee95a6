-- uses: store/base store/groups
-- Reads who claims most of the fleet's memory. KEYS[1] is the prefix of fleet_usage.lua.
-- args: most, how many tenants of each group.
-- Reply: the sum of all claims; a list of {bytes, tenant id, group}.

local total, largest = 0, {}
for _, group in ipairs(GROUPS) do
  local list = of_group(KEYS[1] .. 'claims', group)
  total = total - (tonumber(call('ZSCORE', list, 'total')) or 0)
  local claims = call('ZRANGE', list, '+inf', 1, 'BYSCORE', 'REV', 'LIMIT', 0, args.most, 'WITHSCORES')
  for index = 1, #claims, 2 do table.insert(largest, {tonumber(claims[index + 1]), claims[index], group}) end
end
return {total, largest}
