-- An execution's journal: the answers to its script's numbered requests, in the order that they came.
-- Uses: sessions/quotas

local function wake_execution(id)
  redis.call('ZADD', executions_due_key(), now, id)
  redis.call('PEXPIRE', executions_due_key(), whole(8 * 86400000))
  for _, process in ipairs(redis.call('ZRANGEBYSCORE', script_workers_key(), now, '+inf')) do
    notify(process, 'execution_due', '-', id)
  end
end

local OVERFLOW = '"overflow":true' -- an answer that stops the script

-- Count bytes that an execution keeps until it ends. False if it may not keep them.
local function hold_bytes(id, session, bytes)
  local held = tonumber(redis.call('HGET', execution_key(id), 'bytes')) or 0
  if held + bytes > 64 * 1024 * 1024 or (bytes > 1024 and is_overdrawn(session)) then return false end
  redis.call('HINCRBY', execution_key(id), 'bytes', whole(bytes))
  count_retained(session, bytes)
  return true
end

-- `answer` is one JSON member: outcome, value or error. Only the first for each request counts.
-- `large` is the call, if its outcome is large. That is copied to a key of its own, and `answer` is `copy`, with its id.
local function journal(id, number, answer, large)
  local key = execution_key(id)
  local state, worker, expires_ms, session = unpack(redis.call('HMGET', key, 'state', 'process', 'expires_ms', 'session'))
  if not state or state == 'ended' or redis.call('HSETNX', key, 'answered:' .. number, '') == 0 then return end
  redis.call('HDEL', key, 'service:' .. number)
  if not hold_bytes(id, session, large and large.large or #answer) then
    answer = OVERFLOW
  elseif large then
    redis.call('COPY', outcome_key(large.id), outcome_copy_key(large.id), 'REPLACE')
    redis.call('PEXPIRE', outcome_copy_key(large.id), whole(expires_ms - now))
    redis.call('HSET', key, 'copy:' .. large.id, '')
  end
  redis.call('RPUSH', journal_key(id), '{"n":' .. number .. ',"at":' .. now_text .. ',' .. answer .. '}')
  redis.call('PEXPIRE', journal_key(id), whole(expires_ms - now))
  redis.call('HSET', key, 'state', 'running')
  if worker then notify(worker, 'execution_news', '-', id) else wake_execution(id) end
end

-- Record a call in its execution: when it is submitted, when it is edited, and with its outcome.
local function report_to_execution(call, outcome, edited_arguments)
  call.fence = nil
  if redis.call('EXISTS', execution_key(call.execution)) == 0 then return end
  local listed = { call_id = call.id, tool = call.tool, status = (outcome or call.large) and call.state }
  if edited_arguments then listed.edited, listed.edited_arguments = true, #edited_arguments <= 4096 and edited_arguments or nil end
  redis.call('HSET', execution_key(call.execution), 'call:' .. call.slot, cjson.encode(listed))
  if outcome then journal(call.execution, call.slot, '"outcome":' .. outcome) end
  if call.large then journal(call.execution, call.slot, '"copy":"' .. call.id .. '"', call) end
end
