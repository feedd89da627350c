-- Brings a replica's copy of a conversation up to date. records.py describes the hash.
local CHANGES, WHOLE = 0, 1
local PAGE_BYTES = 2097152

-- A page of the whole hash, its history left out.
local function scan(key, cursor)
  local marks = call('HGET', key, 'm')
  local size = marks and cmsgpack.unpack(marks)[BYTES] or 0
  local count = math.max(1, math.min(1000, math.floor(PAGE_BYTES * call('HLEN', key) / (size + 1))))
  return call('HSCAN', key, cursor, 'MATCH', '[^l]*', 'COUNT', count)
end

-- {CHANGES or WHOLE, the token reached, '0' or else there is more, fields and values}.
local function catch_up(key, known, token)
  local version, last = tonumber(string.sub(known, 17)), tonumber(string.sub(token, 17))
  local step = version and last and call('HGET', key, 'l' .. int(version))
  -- The stamp tells this history from one that a failover cut off.
  local linked = known == token or (step and string.sub(step, 1, 16) == string.sub(known, 1, 16))
  local fields, seen, size = {'h', call('HGET', key, 'h'), 'm', call('HGET', key, 'm')}, {}, 0
  while linked and last and version < last do
    if not step or #step == 16 then
      linked = false
    elseif #fields > 2000 or size > PAGE_BYTES then
      return {CHANGES, string.sub(step, 1, 16) .. int(version), '1', fields}
    else
      for _, name in ipairs(cmsgpack.unpack(string.sub(step, 17))) do
        if not seen[name] then
          local value = call('HGET', key, name)
          seen[name], size = true, size + (value and #value or 0)
          fields[#fields + 1] = name
          fields[#fields + 1] = value
        end
      end
      version = version + 1
      step = call('HGET', key, 'l' .. int(version))
    end
  end
  if linked and last then return {CHANGES, token, '0', fields} end
  local page = scan(key, '0')
  return {WHOLE, token, page[1], page[2]}
end
