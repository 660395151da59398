-- Runs. Only the first of a thread's open runs is ever woken or leased.
-- The lease owner is the worker whose token is in the run's `token`. Its calls must match `fence`, which adds the step.
-- Uses: executions/executions, runs/messages

local LOST_MESSAGE = 'Redis lost recent writes, so this was stopped. Its tools may have run.'

local function load_run(id)
  local fields, run = redis.call('HGETALL', run_key(id)), {}
  for i = 1, #fields, 2 do run[fields[i]] = fields[i + 1] end
  return run.id and run or nil
end

local function is_open_run(run)
  return run.state == 'queued' or run.state == 'running' or run.state == 'parked'
end

-- What clients may know of a run.
local function shown_run(run)
  return {
    id = run.id, thread = run.thread, agent = run.agent, state = run.state, reason = run.reason, message = run.message,
    input_tokens = tonumber(run.input_tokens), output_tokens = tonumber(run.output_tokens),
  }
end

local function move_run(run, state)
  if run.state == state then return end
  run.state = state
  redis.call('HSET', run_key(run.id), 'state', state)
  announce(run, cjson.encode({ type = 'run', run = shown_run(run) }), true)
end

-- Note that Redis may have lost the record of some of this turn's effects.
local function list_unknown_effects(owner, turn)
  list_effect(owner, turn, '-', '*')
end

-- End the lease. From here on, its owner's writes and calls are refused.
local function unfence(run)
  run.token = nil
  redis.call('HDEL', run_key(run.id), 'token', 'fence', 'process', 'lease_ms')
  redis.call('ZREM', wakeups_of(run), run.id)
  if redis.call('EXISTS', wakeups_of(run)) == 0 then redis.call('ZREM', waking_key(run.agent), tenant_of(run.session) or '/') end
  redis.call('ZREM', run_deadlines_key(), run.id)
end

local function end_lease(run)
  if run.token then notify(run.process, 'fenced', '-', run.token) end
  unfence(run)
end

local function park_run(run)
  unfence(run)
  if redis.call('EXISTS', run_calls_key(run.id)) == 0 then return wake_run(run.id) end
  move_run(run, 'parked')
end

-- Those that do not fit in this script can no longer start, and the next sweeps end them.
local function cancel_calls(run, by)
  local left_over = false
  for _, id in ipairs(redis.call('SMEMBERS', run_calls_key(run.id))) do
    left_over = has_worked_enough()
    local call, execution = not left_over and load_call(id), string.sub(id, 1, 2) == 'x_' and load_execution(id)
    if execution and left_over then
      redis.call('HDEL', execution_key(id), 'fence')
      redis.call('HSET', execution_key(id), 'stopped_by', run.agent)
      redis.call('ZADD', run_deadlines_key(), now_text, id)
    elseif execution then
      stop_execution(execution, 'cancelled', RUN_CANCELLED)
    elseif call then
      cancel(call, by)
    elseif not (left_over and cancel_soon(id)) then
      redis.call('SREM', run_calls_key(run.id), id)
    end
  end
  if left_over then redis.call('HSETNX', run_key(run.id), 'stopped_by', by) end
end

-- A server tool that has begun and has no result by now never gets one.
local function delete_step(run)
  for _, field in ipairs(redis.call('HKEYS', step_key(run.id))) do
    if string.sub(field, 1, 6) == 'begun:' then
      local call = { id = string.sub(field, 7), session = run.session, thread = run.thread, state = 'unknown' }
      record_tool(call, { reason = 'run_interrupted', message = 'The run was stopped before this call had a result.' })
    end
    local copied_call = string.match(field, '^copy:(.*)')
    if copied_call then redis.call('UNLINK', outcome_copy_key(copied_call)) end
  end
  redis.call('DEL', step_key(run.id))
  refund_retained(run.session, tonumber(redis.call('HGET', run_key(run.id), 'step_bytes')) or 0)
  redis.call('HDEL', run_key(run.id), 'step_bytes')
end

local function finish_run(run, state, reason, message)
  local session, chat, retention_ms = run.session, chat_of(run), whole(setting('chat_retention_ms'))
  cancel_calls(run, run.agent)
  unfence(run)
  local _, text = publish_draft(run, true, true)
  if text then add_history(run, 'partial', text) end
  delete_step(run)
  if state ~= 'completed' then mark_stop(run, state, reason, message) end
  if reason == 'state_lost' and run.turn then list_unknown_effects(run, run.turn) end
  redis.call('DEL', run_calls_key(run.id), run_input_key(run.id))
  run.reason, run.message = reason, message
  redis.call('HSET', run_key(run.id), 'reason', reason, 'message', message)
  move_run(run, state)
  emit('run_ended', { session = session, thread = run.thread, caller = run.agent, user = run.user, state = state },
    { reason = reason, detail = run.id })
  redis.call('PEXPIRE', run_key(run.id), retention_ms)
  if run.key then redis.call('PEXPIRE', sent_key(run.key), retention_ms) end

  local was_first = redis.call('LINDEX', runs_key(chat), 0) == run.id
  redis.call('LREM', runs_key(chat), 1, run.id)
  redis.call('LREM', session_runs_key(session), 1, run.id)
  redis.call('SREM', all_runs_key(), run.id)
  local tenant = split_session(session)
  if tenant then redis.call('SREM', tenant_runs_key(tenant), run.id) end
  local following = redis.call('LINDEX', runs_key(chat), 0)
  if was_first and following then wake_run(following) end
  redis.call('XTRIM', feed_key(chat), 'MINID', whole(math.max(0, now - setting('outcome_retention_ms'))))
  retain_chat(run)
end

-- A run with an open step is ended by a worker, which first writes each call's real outcome into the history.
local function cancel_run(run, by)
  if not is_open_run(run) or run.cancelled then return end
  end_lease(run)
  if redis.call('EXISTS', step_key(run.id)) == 0 then return finish_run(run, 'cancelled', 'cancelled', '') end
  redis.call('HSET', run_key(run.id), 'cancelled', '1')
  cancel_calls(run, by)
  park_run(run)
end

-- `id` may also be that of an execution that `cancel_calls` left over.
local function give_up_run(id)
  open_execution(id)
  local run = load_run(id)
  redis.call('ZREM', run_deadlines_key(), id)
  if run and is_open_run(run) then
    finish_run(run, 'failed', 'no_worker', 'No worker for the agent ' .. run.agent .. ' took this run in time.')
  end
end
