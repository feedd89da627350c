-- Shared by the scripts. They compare and write; payloads are opaque to them, and the rules are in Python.
--
-- A script declares one key for each partition: the prefix of all its keys, which itself never exists. While
-- a slot is moving key by key, the cluster therefore refuses the script before it starts, and it can never
-- find half of its keys gone. A script that fails is not rolled back, so each checks before it writes.
local call = redis.call

local DAY = 86400
-- The places in a namespace's sums for one partition. The first nine are a Tally; see ledger.py.
local COUNT, TOKENS, BYTES, CONVERSATIONS = 1, 2, 3, 4
local HEAD, FLOOR, LOG_BYTES, LOG_OLDEST = 10, 11, 12, 13
local DEPTH, MARKED_BYTES, PROMOTED_BYTES, QUEUE_OLDEST = 14, 15, 16, 17
local UNTIL, ENDLESS, OVERHEAD = 18, 19, 20

-- Lua's own conversion would round a time in microseconds.
local function int(number)
  return string.format('%d', number)
end

local time = call('TIME')
local seconds = tonumber(time[1])
local now = seconds * 1000000 + tonumber(time[2])

-- Whole hours, so that most writes leave every backstop as it is.
local function backstop(life)
  return math.ceil((seconds + life) / 3600) * 3600
end

-- `unpack` fails on a long list.
local function call_in_chunks(command, key, list, first, last)
  for from = first, last, 1000 do
    call(command, key, unpack(list, from, math.min(from + 999, last)))
  end
end

-- A space is one namespace's share of one partition.
local function open(partition, namespace)
  local base = partition .. namespace .. ':'
  local packed = call('GET', base .. 'sums')
  local sums = packed and cmsgpack.unpack(packed) or
    {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
  return {partition = partition, namespace = namespace, base = base, sums = sums, packed = packed,
          endless = sums[ENDLESS] > 0}
end

local function keep_until(key, moment, endless)
  if endless then call('PERSIST', key) else call('EXPIREAT', key, int(moment)) end
end

-- For a shared key that may just have come into being. `save` covers a new space.
local function protect(space, key)
  if space.packed and not space.endless then call('EXPIREAT', key, int(space.sums[UNTIL])) end
end

-- Shared keys last as long as the longest-lived conversation that they describe, and at least a day.
local function save(space, needed)
  local sums, partition = space.sums, space.partition
  local endless = sums[ENDLESS] > 0
  needed = math.max(needed or 0, backstop(DAY))
  local renew = needed > sums[UNTIL] or endless ~= space.endless
  sums[UNTIL] = math.max(sums[UNTIL], needed)
  space.packed = cmsgpack.pack(sums)
  call('SET', space.base .. 'sums', space.packed, 'KEEPTTL')
  call('ZADD', partition .. 'changed', int(now), space.namespace)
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
