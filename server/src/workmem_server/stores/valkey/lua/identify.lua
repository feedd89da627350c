-- The store's format and identity; the first replica to come gives them. On a Cluster, every other partition
-- keeps a copy, for a replica that starts while the first is away.
-- ARGV: an identity to offer, or '' to only look; then anything, if it is to replace the one that is there.
-- The key ends before any event log can, so a cursor into a log that has vanished is another store's.
local key, format = KEYS[1] .. 'store', tostring(FORMAT)
local about = redis.call('HMGET', key, 'format', 'identity')
if ARGV[1] ~= '' and (not about[1] or (ARGV[2] and about[1] == format)) then
  about = {format, ARGV[1]}
  redis.call('HSET', key, 'format', about[1], 'identity', about[2])
end
if about[1] == format and redis.call('TTL', key) < 79200 then redis.call('EXPIRE', key, 82800) end
return {about[1], about[2], redis.call('TIME')}
