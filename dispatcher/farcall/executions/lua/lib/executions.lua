-- Executions of scripts. The lease owner is the worker whose token is in the `fence` field.
-- Uses: calls/cancelling

local RUN_CANCELLED = 'The run was cancelled.'

local function load_execution(id)
  local f = redis.call('HMGET', execution_key(id),
    'session', 'state', 'fence', 'process', 'deadline_ms', 'run', 'slot', 'thread', 'stopped_by')
  if not f[1] then return nil end
  return {
    id = id, session = f[1], state = f[2], fence = f[3], process = f[4], deadline_ms = tonumber(f[5]),
    run = f[6], slot = f[7], thread = f[8], stopped_by = f[9],
  }
end

-- A run keeps its own copy of the ending and of the calls, since its step may outlast their retention.
local function report_execution_to_run(execution, ending)
  local key, calls = execution_key(execution.id), {}
  for _, field in ipairs(redis.call('HKEYS', key)) do
    if string.sub(field, 1, 5) == 'call:' then
      calls[#calls + 1] = '[' .. string.sub(field, 6) .. ',' .. redis.call('HGET', key, field) .. ']'
    end
  end
  report_to_run(execution, '{"ending":' .. ending .. ',"calls":[' .. table.concat(calls, ',') .. ']}')
end

-- `text` is the call's entry in the execution's `field`. One that is left to a sweep is listed as it is going to end.
-- Decoding a thousand entries and records would take too long.
local function cancel_listed(execution, field, text)
  if string.find(text, '"status":"', 1, true) then return end
  local id = string.match(text, '"call_id":"([^"]+)"')
  if not has_worked_enough() then
    local call = load_call(id)
    if call then cancel(call, call.caller) end
  elseif cancel_soon(id) and not is_running(id) then
    redis.call('HSET', execution_key(execution.id), field, '{"status":"cancelled",' .. string.sub(text, 2))
  end
end

-- `ending` is a JSON object. The calls that are still open are cancelled.
local function end_execution(execution, ending)
  if execution.state == 'ended' then return end
  local id, key = execution.id, execution_key(execution.id)
  execution.state = 'ended'
  redis.call('DEL', journal_key(id), script_key(id))
  redis.call('HSET', key, 'state', 'ended', 'ending', ending, 'ended_ms', now_text)
  redis.call('HDEL', key, 'fence', 'process')
  redis.call('PEXPIRE', key, whole(setting('outcome_retention_ms')))
  redis.call('ZREM', executions_due_key(), id)
  redis.call('ZREM', executions_key(execution.session), id)
  refund_retained(execution.session, tonumber(redis.call('HGET', key, 'bytes')) or 0)
  local fields = redis.call('HKEYS', key)
  local bytes = #ending + 1000 + 70 * #fields + redis.call('HSTRLEN', key, 'progress')
  for _, field in ipairs(fields) do
    if string.sub(field, 1, 8) == 'service:' then redis.call('HDEL', key, field) end
    local copied_call = string.match(field, '^copy:(.*)')
    if copied_call then redis.call('UNLINK', outcome_copy_key(copied_call)) end
    if string.sub(field, 1, 5) == 'call:' then
      local text = redis.call('HGET', key, field)
      bytes = bytes + #text
      cancel_listed(execution, field, text)
    end
  end
  work = work + #fields
  count_stored(execution.session, 0, bytes)
  if execution.process then notify(execution.process, 'execution_ended', '-', id) end
  if execution.run then report_execution_to_run(execution, ending) end
  notify_watchers(execution.session, 'execution', id)
end

local function stop_execution(execution, status, message)
  end_execution(execution, cjson.encode({ status = status, message = message }))
end

-- The execution, if it is open. One past its deadline is ended here, so any process that reads it enforces the timeout.
local function open_execution(id)
  local execution = load_execution(id)
  if execution and execution.stopped_by then
    stop_execution(execution, 'cancelled', RUN_CANCELLED)
  elseif execution and now >= execution.deadline_ms then
    stop_execution(execution, 'timeout', 'The execution passed its deadline.')
  end
  return execution and execution.state ~= 'ended' and execution or nil
end
