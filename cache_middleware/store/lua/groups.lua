-- The standalone classes share a tenant's keys with each other and with tasks, but each has limits
-- of its own. Its records form a group, which is named after it and is counted and evicted apart.
-- The group '' holds all other records. A script's own group is args.group.

local GROUPS = {'', 'SemanticCache', 'SingleFlightRequestCache', 'ToolResultCache'}

-- The name of a key or a field that each group has one of.
local function of_group(name, group)
  return group and group ~= '' and name .. ':' .. group or name
end
