-- uses: store/entries
-- A flight's row also holds: token, of the attempt that has the lease; expires, the lease's end;
-- leader and attempt, for a queued call; backing_off; followers, still to be served.

local function extend(row, moment)
  row.expires = math.max(row.expires or 0, moment)
  call('ZADD', flights, digits(row.expires), row.serial)
  write_row(row, row.expires + LAPSE_GRACE)
end

-- The flight args.serial, while args.token holds its lease and nothing has fenced it.
local function held_flight()
  local row = read_row(args.serial)
  if not row or row.size or row.token ~= args.token then return nil end
  if row.expires > now and is_vouched_for(row) then return row end
end

-- What the flight of this serial left for its followers.
local function outcome_of(serial)
  local row = read_row(serial)
  if row and row.size and row.expires > now and row.call == args.call
    and row.variant == args.variant and is_vouched_for(row) then return row end
end

-- An outcome lingers for its followers only: once the last is served, it need not.
local function served(row, followers)
  if not row.followers then return end
  row.followers = row.followers > followers and row.followers - followers or nil
  if not row.followers then
    if not row.fresh and not row.large then return drop(row.serial) end
    row.expires = math.min(row.expires, math.max(row.fresh or 0, now + (row.large and 2000 or 1)))
  end
  schedule(row)
end
