-- A space is one namespace's share of one partition.
local DAY = 86400
local now = microseconds()

-- Whole hours, so that most writes leave every backstop as it is.
local function backstop(life)
  return math.ceil((now / 1000000 + life) / 3600) * 3600
end

local function open(partition, namespace)
  local base = partition .. namespace .. ':'
  local packed = call('GET', base .. 'sums')
  -- Past the array's header, its values unpack in half the time: the table is then made at its full size.
  local sums = packed and {cmsgpack.unpack(string.sub(packed, 4))} or
    {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
  return {partition = partition, namespace = namespace, base = base, sums = sums, packed = packed,
          endless = sums[ENDLESS] > 0}
end

local function keep_until(key, moment, endless)
  if endless then call('PERSIST', key) else call('EXPIREAT', key, int(moment)) end
end

-- Shared keys last as long as the longest-lived thing that they describe, and at least a day.
local function save(space, needed)
  local sums, partition = space.sums, space.partition
  local endless = sums[ENDLESS] > 0
  needed = math.max(needed or 0, backstop(DAY))
  local renew = needed > sums[UNTIL] or endless ~= space.endless
  if needed > sums[UNTIL] then sums[UNTIL] = needed end
  -- Dated a moment ahead, one note for the surveys covers all the changes until then.
  if now >= sums[NOTED] then
    sums[NOTED] = now + 250000
    call('ZADD', partition .. 'changed', sums[NOTED], space.namespace)
  end
  space.packed = cmsgpack.pack(sums)
  call('SET', space.base .. 'sums', space.packed, 'KEEPTTL')
  if renew then
    for _, name in ipairs({'sums', 'ids', 'due', 'ages', 'events', 'q:data', 'q:ready', 'q:age', 'q:ids'}) do
      keep_until(space.base .. name, sums[UNTIL], endless)
    end
    local about = partition .. 'partition'
    local moment = math.max(tonumber(call('HGET', about, 'until') or 0), sums[UNTIL])
    local spaces = call('HINCRBY', about, 'endless', (endless and 1 or 0) - (space.endless and 1 or 0))
    call('HSETNX', about, 'format', FORMAT)
    call('HSET', about, 'until', int(moment))
    for _, name in ipairs({'partition', 'agenda', 'changed'}) do
      keep_until(partition .. name, moment, spaces > 0)
    end
    space.endless = endless
  end
  return space.packed
end
