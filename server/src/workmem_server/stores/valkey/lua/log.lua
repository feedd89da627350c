-- A space's event stream. An entry's id is about its time in microseconds, and it names its predecessor:
-- that is how a reader notices entries that were trimmed, or lost in a failover.
-- Its fields: p, the predecessor; m, {size, time, conversation id, payload field, ...}; e, the envelopes.

local function entry_id(row)
  return tonumber(string.sub(row[1], 1, -3))
end

-- Drops up to `most` entries from the front, for as long as `unwanted(id, time)`.
local function drop_events(space, most, unwanted)
  local sums, key, count = space.sums, space.base .. 'events', 2
  local floor, done = sums[FLOOR], false
  while not done do
    local rows = call('XRANGE', key, int(sums[FLOOR] + 1), '+', 'COUNT', count)
    if #rows == 0 then sums[LOG_BYTES], sums[LOG_OLDEST], done = 0, 0, true end
    for _, row in ipairs(rows) do
      local id, about = entry_id(row), cmsgpack.unpack(row[2][4])
      sums[LOG_OLDEST] = about[2]
      done = most == 0 or not unwanted(id, about[2])
      if done then break end
      if about[4] ~= '' then call('HDEL', space.base .. 'p:' .. about[3], about[4]) end
      sums[FLOOR], sums[LOG_BYTES], most = id, sums[LOG_BYTES] - about[1], most - 1
    end
    count = math.min(2 * count, 128)
  end
  if sums[FLOOR] > floor then call('XTRIM', key, 'MINID', int(sums[FLOOR] + 1)) end
end
