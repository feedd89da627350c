-- If the replica's copy of a conversation was current, writes all of a commit; otherwise none of it.
-- ARGV: namespace, conversation id, the copy's token, the replica's name and the turn it asks for; then, unless
-- this only validates, the plan (see plan.py) and its values: end to end, or an argument each.
-- Returns the space's sums if they changed and otherwise 0; or, refusing, {1 if it is another's turn, `catch_up`}.
--
-- include common
local namespace, id, known, replica, packed_plan, values = unpack(ARGV, 1, 6)
local key = KEYS[1] .. namespace .. ':c:' .. id
local found = call('HMGET', key, 't', 'w', 'x')
local token, turn = found[1] or '', found[2]

-- A replica that keeps losing the race asks for a turn: for a moment nobody else may write.
local anothers = false
if turn and string.sub(turn, 1, 8) ~= string.sub(replica, 1, 8) then
  local left = tonumber(string.sub(turn, 9)) - microseconds()
  anothers = left > 0 and left <= 1000000
end
if token ~= known or (anothers and packed_plan) then
  -- include history
  local wanted = tonumber(string.sub(replica, 9))
  if wanted and token ~= '' and not anothers then
    call('HSET', key, 'w', string.sub(replica, 1, 8) .. int(microseconds() + wanted))
  end
  return {anothers and 1 or 0, catch_up(key, known, token)}
end
if turn and not anothers then call('HDEL', key, 'w') end
if not packed_plan then return 0 end

-- include space
local writes, deletes, life, due, oldest, newest, entries, log_cap, payload_life, queueing,
  count, tokens, bytes, created, stored, expired, evicted, promoted, dropped, overhead = cmsgpack.unpack(packed_plan)
local taken, sub = 0, string.sub
local function next_value(size)
  if ARGV[7] then
    taken = taken + 1
    return ARGV[5 + taken]
  end
  taken = taken + size
  return sub(values, taken - size + 1, taken)
end

for index = 2, #writes, 2 do writes[index] = next_value(writes[index]) end
-- A plan of accesses alone ends before `life`.
local space = life and open(KEYS[1], namespace)
if space and token == '' and call('ZSCORE', space.base .. 'due', id) then
  -- include recount
  recount(space)
end
-- `unpack` fails on a long list.
for from = 1, #deletes, 1000 do call('HDEL', key, unpack(deletes, from, math.min(from + 999, #deletes))) end
for from = 1, #writes, 1000 do call('HSET', key, unpack(writes, from, math.min(from + 999, #writes))) end
if not space then return 0 end

local base, sums = space.base, space.sums
local tally = {count, tokens, bytes, created, stored, expired, evicted, promoted, dropped}
for place = 1, 9 do sums[place] = sums[place] + tally[place] end
sums[OVERHEAD] = sums[OVERHEAD] + overhead

-- For a shared key that may just have come into being. `save` covers a new space.
local function protect(name)
  if space.packed and not space.endless then call('EXPIREAT', base .. name, int(sums[UNTIL])) end
end

-- `life` is in seconds; 0 is for ever, and -1 disposes of the conversation.
local expiry, old_expiry = life > 0 and backstop(life) or life, tonumber(found[3])
if expiry ~= old_expiry then
  sums[ENDLESS] = sums[ENDLESS] + (life == 0 and 1 or 0) - (old_expiry == 0 and 1 or 0)
  if life < 0 then
    call('UNLINK', key)
    call('ZREM', base .. 'due', id)
  else
    call('HSET', key, 'x', int(expiry))
    keep_until(key, expiry, life == 0)
  end
end

if due then
  if call('ZADD', base .. 'due', due, id) > 0 then protect('due') end
  call('ZADD', KEYS[1] .. 'agenda', 'LT', due, namespace)
end
if created > 0 then
  call('ZADD', base .. 'ids', '0', id)
  protect('ids')
elseif created < 0 then
  call('ZREM', base .. 'ids', id)
end
if newest then
  if call('ZADD', base .. 'ages', oldest, '<' .. id, newest, '>' .. id) > 0 then protect('ages') end
elseif oldest then
  call('ZREM', base .. 'ages', '<' .. id, '>' .. id)
end

if queueing then
  -- include entries
  local purge, queue_life, handovers = unpack(queueing)
  if purge then
    call('UNLINK', base .. 'p:' .. id)
    remove_entries(space, call('ZRANGE', base .. 'q:ids', '[' .. purge, '(' .. purge .. '~', 'BYLEX'), 1)
  end
  for order, handover in ipairs(handovers) do
    local entry, size, marked, queued_at, wire_size, packed_size = unpack(handover)
    local state = {string.format('%014x%08x', now + order, wire_size) .. entry, 0, size, marked, queued_at}
    remove_entries(space, {entry}, 1)
    call('HSET', base .. 'q:data', entry, next_value(packed_size), '#' .. entry, cmsgpack.pack(state))
    call('ZADD', base .. 'q:ready', queued_at, state[1])
    call('ZADD', base .. 'q:age', queued_at, entry)
    call('ZADD', base .. 'q:ids', '0', entry)
    count_entry(space, state, 1)
  end
  if #handovers > 0 then expiry = math.max(expiry, backstop(queue_life)) end
  for _, name in ipairs({'q:data', 'q:ready', 'q:age', 'q:ids'}) do protect(name) end
  queue_changed(space)
end

if #entries > 0 then
  local events, older = base .. 'events', sums[HEAD]
  for index = 1, #entries, 6 do
    local size, moment, field, about, envelopes, payloads = unpack(entries, index, index + 5)
    local head = sums[HEAD]
    -- Where the clock is behind the log, chance keeps a new primary from reusing the ids that were lost.
    sums[HEAD] = now > head and now or head + 1 + now % 13
    call('XADD', events, int(sums[HEAD]), 'p', int(head), 'm', next_value(about), 'e', next_value(envelopes))
    if payloads > 0 then
      local holder = base .. 'p:' .. id
      call('HSET', holder, field, next_value(payloads))
      call('EXPIRE', holder, payload_life)
    end
    if sums[LOG_BYTES] == 0 then
      sums[LOG_OLDEST] = moment
      protect('events')
    end
    sums[LOG_BYTES] = sums[LOG_BYTES] + size
  end
  if sums[LOG_BYTES] > log_cap then
    -- include log
    drop_events(space, 2000, function(each) return each <= older and sums[LOG_BYTES] > log_cap end)
  end
  -- Only a hint: readers poll too.
  redis.pcall('SPUBLISH', KEYS[1], namespace)
end

return save(space, expiry)
