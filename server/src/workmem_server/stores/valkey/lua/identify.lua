-- The store's format and identity; the first replica to come gives them. ARGV: an identity to offer.
-- The key ends before any event log can, so a cursor into a log that has vanished is another store's.
local key = KEYS[1] .. 'store'
local about = redis.call('HMGET', key, 'format', 'identity')
if not about[1] then
  about = {tostring(FORMAT), ARGV[1]}
  redis.call('HSET', key, 'format', about[1], 'identity', about[2])
end
if about[1] == tostring(FORMAT) and redis.call('TTL', key) < 79200 then redis.call('EXPIRE', key, 82800) end
return {about[1], about[2], redis.call('TIME')}
