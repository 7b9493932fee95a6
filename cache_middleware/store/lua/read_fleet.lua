-- uses: store/base
-- Reads what concerns the whole fleet, below the prefix in KEYS[1].
-- Reply: the tasks whose caching is off; task and version, in turn; the ids of live workers'
--   reports; the id of the key that encrypts, if any.

local versions, fields = {}, call('HGETALL', KEYS[1] .. 'versions')
for index = 1, #fields, 2 do
  versions[index] = fields[index]
  versions[index + 1] = (unpacked(fields[index + 1]) or {}).version or ''
end
local ids = KEYS[1] .. 'reports'
local reports = call('EXISTS', ids) == 1 and call('ZRANGE', ids, digits(read_clock(ids)), '+inf', 'BYSCORE') or {}
local key_id = call('GET', KEYS[1] .. 'encryption_key')
return {call('SMEMBERS', KEYS[1] .. 'disabled'), versions, reports, key_id}
