-- A delivery is named `PRIORITY TENANT/ SESSION/ EVENT_ID TYPE`. The slashes keep a word from being empty.
-- The event itself is never copied.
-- One that was never tried is in `webhook_new`, in the order of names. Any other is in `webhook_due`, by when its lease
-- ends or it is to be tried again.
-- Uses: store/base

-- At maxmemory, Redis checks only the first write, and allows a DEL. Deliveries are small, and bounded by events.
redis.call('DEL', PREFIX)

local function leave_new(name)
  if redis.call('ZREM', webhook_new_key(), name) == 1 and redis.call('EXISTS', webhook_new_key()) == 0 then
    redis.call('DEL', webhook_turns_key())
  end
end

-- Count the delivery under `fate`, unless it has gone already.
local function remove_delivery(name, fate)
  if redis.call('ZREM', webhook_backlog_key(), name) == 0 then return end
  leave_new(name)
  redis.call('ZREM', webhook_due_key(), name)
  redis.call('HDEL', webhook_failures_key(), name)
  redis.call('HINCRBY', webhooks_key(), fate, 1)
  redis.call('HSET', webhooks_key(), fate .. '_ms', now_text)
end

-- Milliseconds until a delivery is due, or -1 if there is none.
local function next_due_in()
  if redis.call('EXISTS', webhook_new_key()) == 1 then return 0 end
  local score = redis.call('ZRANGE', webhook_due_key(), 0, 0, 'WITHSCORES')[2]
  return score and math.max(0, tonumber(score) - now) or -1
end

-- Once no gateway has a URL, the keys go, but only after the events that they could still deliver.
local function keep(key)
  redis.call('PEXPIRE', key, whole(setting('event_retention_ms') + 86400000))
end
