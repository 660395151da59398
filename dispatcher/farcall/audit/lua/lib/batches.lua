-- Reading the audit trail. Any event may have megabytes of payloads, whatever `audit_payloads` is now.
-- Redis cannot say how large one is, so they are read one at a time.
-- Uses: store/base

local BATCH_PAYLOAD_BYTES, ARGUMENTS, RESULT = 1024 * 1024, 40, 42 -- see audit/lua/lib/events.lua

-- `command` is XRANGE or XREVRANGE. Returns the entries, and whether it stopped at a limit, so that more may follow.
local function read_batch(command, first, last, count)
  local entries, bytes = {}, 0
  while #entries < count and bytes < BATCH_PAYLOAD_BYTES do
    local entry = redis.call(command, events_key(), first, last, 'COUNT', 1)[1]
    if not entry then return entries, false end
    entries[#entries + 1], first = entry, '(' .. entry[1]
    bytes = bytes + #(entry[2][ARGUMENTS] or '') + #(entry[2][RESULT] or '')
  end
  return entries, true
end
