-- Cancelling a call, and ending one that may no longer start.
-- Uses: calls/ending

-- End a call that has not started, or signal one that has.
-- Returns: cancelled | requested | ended
local function cancel(call, by)
  if call.state == 'cancelled' then return 'cancelled' end
  if not is_open(call) then return 'ended' end
  if call.state ~= 'running' then
    conclude(call, 'cancelled', { by = by })
    return 'cancelled'
  end
  if not call.instance then
    conclude(call, 'cancel_unanswered', { by = by })
    return 'ended'
  end

  if not call.cancelled then
    redis.call('ZREM', due_key(), call.id) -- Deleting first lets a full Redis go on with the script.
    call.cancelled, call.deadline_ms = true, math.min(call.deadline_ms, now + setting('cancel_grace_ms'))
    emit('cancel_requested', call, { by = by })
    schedule(call, setting('recheck_interval_ms'))
    notify_client(load_client(call.group, call.instance), 'cancel', call.id)
  end
  return 'requested'
end

-- A run or an execution may have more calls than one script can end. It marks itself, and leaves the rest to the sweeps.
-- False if the call is not open.
local function cancel_soon(id)
  return redis.call('ZADD', due_key(), 'XX', 'CH', now_text, id) == 1 or redis.call('ZSCORE', due_key(), id)
end

local function cancel_if_left_over(call)
  local state, by
  if call.run then
    state, by = unpack(redis.call('HMGET', run_key(call.run), 'state', 'stopped_by'))
  else
    state, by = unpack(redis.call('HMGET', execution_key(call.execution), 'state', 'stopped_by'))
  end
  return (by or not state or state == 'ended') and cancel(call, by or call.caller) ~= 'requested'
end

-- End the call if its run or execution has been stopped, or its deadline has passed.
-- Every transition that could start a call checks this first.
local function ended_meanwhile(call)
  if (call.run or call.execution) and cancel_if_left_over(call) then return true end
  if now < call.deadline_ms then return false end
  if call.state == 'running' then
    conclude(call, call.cancelled and 'cancel_unanswered' or 'deadline_passed')
  elseif call.deadline_ms == call.grants_expire_ms then
    conclude(call, 'grant_expired')
  elseif call.state == 'awaiting_approval' then
    conclude(call, 'approval_expired', { approval = call.approval })
  else
    conclude(call, 'no_client')
  end
  return true
end
