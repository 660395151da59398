-- Apply a new judgement to a call that still needs a client. Safe to resend.
-- `approvals` are those that the judgement saw. `judged` is the client instance that it was made for.
-- `instance` is the client instance to route the call to next, or empty if that instance is about to claim it.
-- Returns: reviewed | passed_over | stale
-- Events: call_ended | approval_requested | call_started | call_resent
-- Uses: calls/judgement
local id, approvals, judgement, instance, judged = ARGV[1], ARGV[2], cjson.decode(ARGV[3]), ARGV[4], ARGV[5]

local call = load_call(id)
if not call or not is_unplaced(call) or (call.approvals or '') ~= approvals then return 'stale' end
if ended_meanwhile(call) then return 'stale' end

-- A denial ends the call only if it is for the first client in line, and no other is known to be allowed.
if judgement.reason then
  local first
  for _, client in ipairs(candidates(call)) do
    if not client.lost and policy_inputs(call, client) == call.inputs then return 'passed_over' end
    first = first or (can_run(call, client) and client.instance)
  end
  if first and first ~= judged then
    route(call, first)
    return 'passed_over'
  end
end

adopt(call, judgement)
if call.state == 'running' and not judgement.direct then
  conclude(call, 'resend_refused')
elseif judgement.reason then
  conclude(call, judgement.reason, { message = judgement.message })
elseif judgement.approval then
  ask(call, judgement.approval)
elseif instance == '' then
  save_call(call)
else
  route(call, instance)
end
return 'reviewed'
