-- Shared by the scripts. They compare and write; payloads are opaque to them, and the rules are in Python.
--
-- A script declares one key for each partition: the prefix of all its keys, which itself never exists. While
-- a slot is moving key by key, the cluster therefore refuses the script before it starts, and it can never
-- find half of its keys gone. A script that fails is not rolled back, so each checks before it writes.
local call = redis.call

-- The places in a namespace's sums for one partition. The first nine are a Tally; see ledger.py.
local COUNT, TOKENS, BYTES, CONVERSATIONS = 1, 2, 3, 4
local HEAD, FLOOR, LOG_BYTES, LOG_OLDEST = 10, 11, 12, 13
local DEPTH, MARKED_BYTES, PROMOTED_BYTES, QUEUE_OLDEST = 14, 15, 16, 17
local UNTIL, ENDLESS, OVERHEAD, NOTED = 18, 19, 20, 21

-- Lua's own conversion may write a time in microseconds with an exponent, which suits only a score.
local function int(number)
  return string.format('%d', number)
end

local function microseconds()
  local time = call('TIME')
  return time[1] * 1000000 + time[2]
end
