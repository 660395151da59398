-- Handing a run to the workers. The wake-up is stored; the notification only cuts latency.
-- Uses: sessions/quotas

-- Each tenant's runs have a queue of their own, so that tenants can take turns.
local function wakeups_of(run)
  local name = (tenant_of(run.session) or '') .. run.agent
  return wakeups_key(name)
end

local function set_wakeup(run, at_ms)
  redis.call('ZADD', wakeups_of(run), whole(at_ms), run.id)
  redis.call('ZADD', waking_key(run.agent), 'LT', whole(at_ms), tenant_of(run.session) or '/')
end

local function wake_run(id)
  local agent, begun, session = unpack(redis.call('HMGET', run_key(id), 'agent', 'begun', 'session'))
  set_wakeup({ id = id, agent = agent, session = session }, now)
  redis.call('ZADD', run_deadlines_key(), now + (begun and setting('chat_retention_ms') or setting('worker_timeout_ms')), id)
  for _, process in ipairs(redis.call('ZRANGEBYSCORE', workers_key(agent), now, '+inf')) do
    notify(process, 'wakeup', '-', id)
  end
end

local function join_run(call)
  call.fence = nil
  redis.call('HSET', step_key(call.run), 'call:' .. call.slot, call.id)
  redis.call('SADD', run_calls_key(call.run), call.id)
end

-- Copy the outcome into the run's step, which may outlast its retention. The last call to end wakes a parked run.
-- For a large one, `outcome` is nil: it is copied to a key of its own, which the step names.
local function report_to_run(call, outcome)
  if redis.call('SREM', run_calls_key(call.run), call.id) == 0 then return end
  if outcome then
    redis.call('HSET', step_key(call.run), 'outcome:' .. call.slot, outcome)
  else
    redis.call('COPY', outcome_key(call.id), outcome_copy_key(call.id), 'REPLACE')
    redis.call('PERSIST', outcome_copy_key(call.id))
    redis.call('HSET', step_key(call.run), 'copy:' .. call.id, call.slot)
  end
  local bytes = outcome and #outcome or call.large
  redis.call('HINCRBY', run_key(call.run), 'step_bytes', whole(bytes))
  count_retained(call.session, bytes) -- until the step closes
  if redis.call('EXISTS', run_calls_key(call.run)) == 0
      and redis.call('HEXISTS', run_key(call.run), 'fence') == 0 then
    wake_run(call.run)
  end
end
