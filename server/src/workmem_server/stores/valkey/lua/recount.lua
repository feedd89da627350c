-- Mends a space's indexes and sums after conversations went by their backstop, which tells nobody. That
-- happens only if no replica ran for a day past their last deadline.
local function recount(space)
  local base, sums = space.base, space.sums
  for _, place in ipairs({COUNT, TOKENS, BYTES, CONVERSATIONS, ENDLESS, OVERHEAD}) do sums[place] = 0 end
  for _, id in ipairs(call('ZRANGE', base .. 'due', 0, -1)) do
    local fields = call('HMGET', base .. 'c:' .. id, 'm', 'x')
    if fields[1] then
      local marks = cmsgpack.unpack(fields[1])
      for place = COUNT, CONVERSATIONS do sums[place] = sums[place] + marks[place] end
      sums[OVERHEAD] = sums[OVERHEAD] + marks[8]
      if fields[2] == '0' then sums[ENDLESS] = sums[ENDLESS] + 1 end
    else
      call('ZREM', base .. 'due', id)
      call('ZREM', base .. 'ids', id)
      call('ZREM', base .. 'ages', '<' .. id, '>' .. id)
    end
  end
end
