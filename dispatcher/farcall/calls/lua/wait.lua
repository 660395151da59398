-- Read a call's outcome, or register the process `process` to be notified with it, in one step. Safe to resend.
-- The call's session must be `within`.
-- Returns: {ended, outcome} | {large, session, bytes} | {open, progress, approval id, 1 if no client can take it, state} | {unknown_call}
-- Uses: calls/records
local id, within, process = unpack(ARGV)

local call = load_call(id)
if not call or not is_within(call.session, within) then return { 'unknown_call' } end
if call.large and redis.call('EXISTS', outcome_key(id)) == 1 then return { 'large', call.session, call.large } end
if not is_open(call) then
  local outcome = redis.call('LINDEX', outcome_key(id), 0)
  return outcome and { 'ended', outcome } or { 'unknown_call' }
end
if add_waiter(call, process) then
  redis.call('DEL', call_key(id)) -- deleting first lets a full Redis go on with the script
  save_call(call)
end
return { 'open', call.progress or '', call.approval or '', call.state == 'queued' and not call.offered and 1 or 0, call.state }
