-- Apply a new judgement to a call that is still to be placed. Safe to resend.
-- `approvals` are those that the judgement saw. `holder` is the client to go on to, or empty if it is claiming.
-- Returns: reviewed | stale
-- Events: call_ended | approval_requested | call_started | call_resent
-- Uses: judgement
local id, approvals, judgement, holder = ARGV[1], ARGV[2], cjson.decode(ARGV[3]), ARGV[4]

local call = load_call(id)
if not call or not is_unplaced(call) or (call.approvals or '') ~= approvals then return 'stale' end
if ended_by_deadline(call) then return 'stale' end

adopt(call, judgement)
if call.state == 'running' and not judgement.direct then
  conclude(call, 'resend_refused')
elseif judgement.reason then
  conclude(call, judgement.reason, { message = judgement.message })
elseif judgement.approval then
  ask(call, judgement.approval)
elseif holder == '' then
  save_call(call)
else
  route(call, holder)
end
return 'reviewed'
