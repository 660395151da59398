-- Queue the deliveries for a batch of the events after the position, and move the position on. Safe to resend.
-- If there is no position, it begins at `first`. `priorities` is a JSON object with each type that is wanted.
-- Returns: {the position, ms until a delivery is due or -1, deliveries lost to trimming, 1 if unread events were trimmed,
--          1 if more events may follow}
-- Uses: webhooks/deliveries, audit/batches
local first, priorities = ARGV[1], cjson.decode(ARGV[2])
local BATCH, MOST_LOST = 100, 400 -- more than one run can queue
local TYPE, SESSION, PREVIOUS, TENANT = 2, 6, 18, 44 -- see audit/lua/lib/events.lua

local function is_before(id, other)
  if version_of(id) ~= version_of(other) then return version_of(id) < version_of(other) end
  return tonumber(string.match(id, '%-(%d+)')) < tonumber(string.match(other, '%-(%d+)'))
end

local function queue(id, event, kind)
  if not priorities[kind] then return end
  local name = table.concat({ priorities[kind], (event[TENANT] or '') .. '/', event[SESSION] .. '/', id, kind }, ' ')
  redis.call('ZADD', webhook_backlog_key(), whole(version_of(id)), name)
  redis.call('ZADD', webhook_new_key(), 0, name)
end

local position = redis.call('HGET', webhooks_key(), 'position') or first
local trimmed, lost, gap = redis.call('HGET', upkeep_key(), 'trimmed'), {}, 0
if trimmed then
  lost = redis.call('ZRANGEBYSCORE', webhook_backlog_key(), '-inf', whole(version_of(trimmed)), 'LIMIT', 0, MOST_LOST)
  for _, name in ipairs(lost) do remove_delivery(name, 'lost') end
  if is_before(position, trimmed) then
    gap, position = 1, trimmed
    redis.call('HINCRBY', webhooks_key(), 'gaps', 1)
    redis.call('HSET', webhooks_key(), 'lost_ms', now_text)
  end
end

local entries, more = read_batch('XRANGE', '(' .. position, '+', BATCH)
for _, entry in ipairs(entries) do
  local id, event = entry[1], entry[2]
  -- An approval closes when its call stops waiting for it.
  if event[PREVIOUS] == 'awaiting_approval' then queue(id, event, 'approval_closed') end
  queue(id, event, event[TYPE])
  position = id
end

redis.call('HSET', webhooks_key(), 'position', position)
local due_in = next_due_in()
keep(webhooks_key())
if due_in >= 0 then
  keep(webhook_backlog_key())
  keep(webhook_new_key())
  keep(webhook_due_key())
  keep(webhook_failures_key())
end
return { position, due_in, #lost, gap, more and 1 or 0 }
