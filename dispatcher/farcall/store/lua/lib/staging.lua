-- Large values that `store/staging.py` has written, for a script to move into place without reading them.

-- The key, if it holds its value. Redis may have lost it, or only the write that filled it.
local function find_staged(name, kind)
  local key = kind == 'list' and staged_list_key(name) or staged_string_key(name)
  if redis.call('EXISTS', key) == 0 or (kind == 'list' and redis.call('LPOS', key, '')) then return nil end
  return key
end
