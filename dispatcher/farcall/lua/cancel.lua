-- End a call that has not started, or signal one that has. Safe to resend.
-- A submitter that has not heard its reply also gives the key and the request, which may name an older call.
-- Returns: cancelled | requested | ended | unknown_call
-- Events: call_ended | cancel_requested
-- Uses: ending
local id, session, by, key, request = unpack(ARGV)

local keyed_id, keyed_request = string.match(redis.call('GET', key_key(key)) or '', '^(%S+) (%S+)')
local call = load_call(keyed_request == request and keyed_id or id)
if not call or (session ~= '' and session ~= call.session) then return 'unknown_call' end
if call.state == 'cancelled' then return 'cancelled' end
if not is_open(call) then return 'ended' end
if call.state ~= 'running' then
  conclude(call, 'cancelled', { by = by })
  return 'cancelled'
end
if not call.holder then
  conclude(call, 'cancel_unanswered', { by = by })
  return 'ended'
end

if not call.cancelled then
  call.cancelled, call.deadline_ms = true, math.min(call.deadline_ms, now + setting('cancel_grace_ms'))
  emit('cancel_requested', call, { by = by })
  schedule(call, setting('recheck_interval_ms'))
  ring_client(load_client(call.pool, call.holder), 'cancel', call.id)
end
return 'requested'
