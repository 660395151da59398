-- Record a result from the claim that holds the call. Safe to resend.
-- `checked` is the digest of the output schema that the result was checked against, if any.
-- For a large result, `large` is a staged outcome's name, if there is one yet, and a size. See `large_results.py`.
-- Returns: accepted | duplicate | late | stale_claim | unknown_call | {the digest of a schema to check, that schema}
--          | {stage, type of key, the outcome with gaps}
-- Events: call_ended | result_late | result_refused
-- Batches: 10 inputs each
-- Uses: calls/ending, store/staging
local id, group, instance, claim, checked, reason, message, result, attachments, large = ...

local call = load_call(id)
if not call or call.group ~= group then return 'unknown_call' end

if not is_claimed_by(call, claim) then
  emit_refusal(id .. claim, 'result_refused', call, { reason = 'stale_claim', by = user_of(group, instance) })
  return 'stale_claim'
end
if call.reported then return 'duplicate' end
local name, bytes, staged
if large ~= '' then name, bytes = string.match(large, '^(%x*) (%d+)$') end
bytes = tonumber(bytes)
if (bytes or #result + #attachments) > LARGE_BYTES and is_overdrawn(call.session) then
  name, bytes = nil, nil
  reason, message, result, attachments = 'result_too_large', 'The session or its tenant has stored too much to take its result.', 'null', '[]'
end
local is_late = call.state ~= 'running'
if is_late and redis.call('EXISTS', late_key(id)) == 1 then return 'late' end
if not is_late and reason == 'ok' and call.schema and call.schema ~= checked then
  return { call.schema, string.match(payload_of(call), '\n([^\n]*)') }
end
if name then
  local kind = is_late and 'string' or 'list'
  if not is_late and setting('audit_payloads') ~= 0 then return { 'stage', kind, '' } end -- its event holds the result
  staged = find_staged(name, kind)
  if not staged then
    return { 'stage', kind, write_outcome(call, 'succeeded', 'yes', reason, message, { result = '\0', attachments = '\0' }) }
  end
end

if is_late then
  local status, _, usual_message = explain_reason(reason)
  if staged then
    redis.call('RENAME', staged, late_key(id))
  else
    local late = write_outcome(call, status, 'yes', reason, message, { result = result, attachments = attachments })
    bytes = #late
    redis.call('SET', late_key(id), late)
  end
  redis.call('PEXPIRE', late_key(id), whole(setting('key_retention_ms')))
  count_retained(call.session, bytes)
  emit('result_late', call, { reason = reason, by = user_of(group, instance) })
  if call.in_run then
    call.state = status
    record_tool(call, { reason = reason, message = message ~= '' and message or usual_message, result = result, late = true })
  end
  return 'late'
end

local more = { reason = reason, message = message, result = result, attachments = attachments, reporter = instance }
if staged then more.staged, call.large = staged, bytes end
conclude(call, reason, more)
return 'accepted'
