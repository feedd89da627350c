-- If the replica's copy of a conversation was current, writes all of a commit; otherwise none of it.
-- ARGV: namespace, conversation id, the copy's token, the replica's name and the turn it asks for; then, unless
-- this only validates, the plan (see plan.py) and the values that the plan counts.
-- Returns {0, the space's sums if they changed}, or {1 if stale or 2 if it is another's turn, `catch_up`}.
local namespace, id, known = ARGV[1], ARGV[2], ARGV[3]
local key = KEYS[1] .. namespace .. ':c:' .. id
local stored = call('HMGET', key, 't', 'w', 'x')
local token, turn, expiry = stored[1] or '', stored[2], tonumber(stored[3])

-- A replica that keeps losing the race asks for a turn: for a moment nobody else may write.
local anothers = false
if turn and string.sub(turn, 1, 8) ~= string.sub(ARGV[4], 1, 8) then
  local left = tonumber(string.sub(turn, 9)) - now
  anothers = left > 0 and left <= 1000000
end
if token ~= known or (anothers and ARGV[5]) then
  local wanted = tonumber(string.sub(ARGV[4], 9))
  if wanted and token ~= '' and not anothers then
    call('HSET', key, 'w', string.sub(ARGV[4], 1, 8) .. int(now + wanted))
  end
  return {anothers and 2 or 1, catch_up(key, known, token)}
end
if turn and not anothers then call('HDEL', key, 'w') end
if not ARGV[5] then return {0} end

local plan = cmsgpack.unpack(ARGV[5])
local at = 6 + plan[1]
local space = plan[3] and open(KEYS[1], namespace)
if space and token == '' and call('ZSCORE', space.base .. 'due', id) then recount(space) end
call_in_chunks('HDEL', key, plan[2], 1, #plan[2])
call_in_chunks('HSET', key, ARGV, 6, at - 1)
if not space then return {0} end

local tally, life, due, oldest, newest, purge, entries, handovers, log_cap, payload_life = unpack(plan, 3)
local base, sums = space.base, space.sums
for place = 1, 9 do sums[place] = sums[place] + tally[place] end
sums[OVERHEAD] = sums[OVERHEAD] + tally[10]

-- `life` is in seconds; 0 is for ever, and -1 disposes of the conversation.
local new_expiry = life > 0 and backstop(life) or life
if new_expiry ~= expiry then
  sums[ENDLESS] = sums[ENDLESS] + (life == 0 and 1 or 0) - (expiry == 0 and 1 or 0)
  if life < 0 then
    call('UNLINK', key)
    call('ZREM', base .. 'due', id)
  else
    call('HSET', key, 'x', int(new_expiry))
    keep_until(key, new_expiry, life == 0)
  end
end

local function index(name, ...)
  if call('ZADD', base .. name, ...) > 0 then protect(space, base .. name) end
end

if due ~= '' then
  index('due', due, id)
  call('ZADD', KEYS[1] .. 'agenda', 'LT', due, namespace)
end
if tally[CONVERSATIONS] > 0 then
  index('ids', '0', id)
elseif tally[CONVERSATIONS] < 0 then
  call('ZREM', base .. 'ids', id)
end
if newest ~= '' then
  index('ages', oldest, '<' .. id, newest, '>' .. id)
elseif oldest ~= '' then
  call('ZREM', base .. 'ages', '<' .. id, '>' .. id)
end

if purge ~= '' then
  call('UNLINK', base .. 'p:' .. id)
  remove_entries(space, call('ZRANGE', base .. 'q:ids', '[' .. purge, '(' .. purge .. '~', 'BYLEX'), 1)
end

if #entries > 0 then
  local events, older = base .. 'events', sums[HEAD]
  for _, entry in ipairs(entries) do
    local size, moment, field = unpack(entry)
    -- Where the clock is behind the log, chance keeps a new primary from reusing the ids that were lost.
    local next_id = now > sums[HEAD] and now or sums[HEAD] + 1 + now % 13
    call('XADD', events, int(next_id), 'p', int(sums[HEAD]), 'm', ARGV[at], 'e', ARGV[at + 1])
    at = at + 2
    if field ~= '' then
      call('HSET', base .. 'p:' .. id, field, ARGV[at])
      call('EXPIRE', base .. 'p:' .. id, int(payload_life))
      at = at + 1
    end
    if sums[LOG_BYTES] == 0 then
      sums[LOG_OLDEST] = moment
      protect(space, events)
    end
    sums[HEAD], sums[LOG_BYTES] = next_id, sums[LOG_BYTES] + size
  end
  if sums[LOG_BYTES] > log_cap then
    drop_events(space, 2000, function(each) return each <= older and sums[LOG_BYTES] > log_cap end)
  end
  -- Only a hint: readers poll too.
  redis.pcall('SPUBLISH', KEYS[1], namespace)
end

for order, handover in ipairs(handovers) do
  local entry, size, marked, queued_at, wire_size = unpack(handover)
  local state = {string.format('%014x%08x', now + order, wire_size) .. entry, 0, size, marked, queued_at}
  remove_entries(space, {entry}, 1)
  call('HSET', base .. 'q:data', entry, ARGV[at], '#' .. entry, cmsgpack.pack(state))
  call('ZADD', base .. 'q:ready', int(queued_at), state[1])
  call('ZADD', base .. 'q:age', int(queued_at), entry)
  call('ZADD', base .. 'q:ids', '0', entry)
  count_entry(space, state, 1)
  at = at + 1
end
if #handovers > 0 or purge ~= '' then
  for _, name in ipairs({'q:data', 'q:ready', 'q:age', 'q:ids'}) do protect(space, base .. name) end
  queue_changed(space)
end

return {0, save(space, new_expiry)}
