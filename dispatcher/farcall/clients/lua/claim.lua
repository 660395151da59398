-- Start a call for one client, if its policy inputs are unchanged and its thread grants in force, and spend its grants.
-- A resend gets `start` again only while the call is running under the same claim.
-- An empty `claim` starts a retry-safe call that has a limit. For `ticket`, see `budgets/lua/lib/paying.lua`.
-- Returns: {start, order, durability, 1 if it waited for a person, when it started, ledgers?} | {moved} | {unpaid, ...}
--          | {large, session, bytes}
--          | {refused, unknown_call | taken | ended | awaiting_approval | not_eligible}
-- Events: grant_spent, thread_grant_used, call_started | call_ended
-- Batches: 6 inputs each
-- Uses: calls/starting, calls/thread_grants, budgets/paying
local id, group, instance, claim, ticket, has_turn = ...

local call = load_call(id)
if not call or call.group ~= group then return { 'refused', 'unknown_call' } end
if not is_open(call) or ended_meanwhile(call) then return { 'refused', 'ended' } end
local large = needs_turn(call, has_turn)
if large then return large end
local direct = claim == ''
if direct and not call.direct then return { 'refused', 'not_eligible' } end
if direct then claim = call.secret .. '-1' end
local function started()
  return { 'start', start_order(call), setting('durability'), call.approvals and 1 or 0, tonumber(call.started_ms),
    call.debits and paid_ledgers(call) }
end

if call.state == 'running' then
  if call.claim == claim and call.instance == instance then return started() end
  return { 'refused', 'taken' }
end
if call.state ~= 'queued' then return { 'refused', call.state } end

local client = load_client(group, instance)
if not (client and client.process) then return { 'refused', 'not_eligible' } end
-- The policy inputs name the instance and its tools, so a client that they match can run the call.
if policy_inputs(call, client) ~= call.inputs then
  return can_run(call, client) and { 'moved' } or { 'refused', 'not_eligible' }
end

local standing = {}
for grant_id in words(call.thread_grants) do
  local text = redis.call('HGET', thread_grants_key(call.session), grant_id)
  local grant = text and cjson.decode(text)
  if not (grant and is_in_force(grant, call.session)) then
    call.inputs = nil -- so that it is judged again, and a person is asked
    save_call(call)
    return { 'moved' }
  end
  standing[#standing + 1] = grant
end

local grants = {}
for approval_id in words(call.approvals) do
  local grant = load_approval(approval_id)
  if not grant or grant.state ~= 'granted' or (grant.edited_digest or grant.digest) ~= call.digest then
    conclude(call, grant and grant.state == 'spent' and 'grant_spent' or 'grant_revoked', { approval = approval_id })
    return { 'refused', 'ended' }
  end
  grants[#grants + 1] = grant
end
local unpaid = call.debits and pay(call, ticket)
if unpaid then return unpaid end
for _, grant in ipairs(grants) do
  grant.state = 'spent'
  save_approval(grant)
  emit('grant_spent', call, { approval = grant.id, by = grant.by })
end
for _, grant in ipairs(standing) do
  call.approver = grants[1] and call.approver or grant.by
  emit('thread_grant_used', call, { approval = grant.id, by = grant.by })
end

if not direct then call.direct, call.secret = nil end -- a claimed call is never resent
start(call, client, claim)
return started()
