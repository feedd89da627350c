-- ARGV: namespace, conversation id, then 'since' and a token, or 'scan' and a cursor.
--
-- include common
-- include history
local key = KEYS[1] .. ARGV[1] .. ':c:' .. ARGV[2]
if ARGV[3] == 'scan' then return scan(key, ARGV[4]) end
return catch_up(key, ARGV[4], call('HGET', key, 't') or '')
