-- Record a person's answer to an approval. A yes makes the grant and queues the call. Safe to resend.
-- The approval's session must be `within`. After the first six inputs come the person's roles.
-- An answer that Python has already rejected has a `refusal` field, and is only audited.
-- A yes that gives arguments has their digest in `same`. Python has checked them against the call with the answer's
-- digest: they have a `problem`, change nothing, or are an `edit`, whose facts and arguments are the next two inputs.
-- Returns: {reason, 1 if this answer is the one on record, approval record}; `model/approvals.py` lists the reasons.
--          If a yes leaves the call with no client, its record, its payload and its grants follow.
-- Events: call_edited, thread_grant_given, call_queued | call_ended | answer_refused
-- Uses: calls/starting, calls/thread_grants
local id, within, operation, answer = ARGV[1], ARGV[2], ARGV[3], cjson.decode(ARGV[4])
local edit, edited_facts, edited_arguments = answer.edit, ARGV[5], ARGV[6]

local approval = load_approval(id)
if approval and not is_within(approval.session, within) then approval = nil end
-- An ended call's approvals outlast its record.
local call = approval and (load_call(approval.call_id) or approval.ending and { id = approval.call_id, session = approval.session })

local function refuse(reason, cause)
  emit_refusal(operation, 'answer_refused', call or { session = within == '/' and '' or within },
    { reason = reason, approval = id, by = answer.by, detail = cause })
  return { reason, 0, approval and cjson.encode(approval) }
end

local function accept(reason)
  local reply = { reason, 1, cjson.encode(approval) }
  if call.state ~= 'queued' or call.offered then return reply end
  reply[4], reply[5] = encode_call(call), payload_of(call)
  for grant_id in words(call.approvals) do reply[#reply + 1] = redis.call('GET', approval_key(grant_id)) or nil end
  return reply
end

local function may_answer()
  if approval.kind == 'consent' then return answer.by == approval.user end
  if approval.other_user and answer.by == approval.user then return false end
  for i = 7, #ARGV do
    if ARGV[i] == approval.role then return true end
  end
  return not approval.role
end

local function repeats_the_answer()
  return approval.by == answer.by and approval.approved == answer.approved
    and (approval.thread_until_ms ~= nil) == (answer.for_thread ~= nil)
    and (answer.same == approval.same or not (answer.same or approval.edited_digest))
end

-- Every earlier yes was to other arguments. Off the call's list, it can neither meet a rule nor be spent.
local function apply_edit()
  for earlier_id in words(call.approvals) do
    local earlier = earlier_id ~= id and load_approval(earlier_id)
    if earlier then
      earlier.state, call.voided = 'voided', add_word(call.voided, earlier_id)
      save_approval(earlier)
    end
  end
  call.approvals, call.grants_expire_ms, call.editor, call.edits = id, nil, answer.by, (call.edits or 0) + 1
  call.digest, approval.edited_digest = edit.digest, edit.digest
  if call.same then call.same_before, call.same = call.same_before or call.same, edit.same end
  if call.execution then report_to_execution(call, nil, edited_arguments) end
  emit('call_edited', call, {
    approval = id, by = answer.by, user = approval.user, detail = approval.digest,
    arguments = setting('audit_payloads') ~= 0 and edited_arguments or nil,
  })
end

local function grant_for_thread(grant)
  approval.thread_until_ms = now + math.min(answer.expires_in_ms or math.huge, setting('chat_retention_ms'))
  grant.id, grant.thread, grant.tool, grant.caller = id, call.thread or '', call.tool, call.caller
  grant.user, grant.rule, grant.role = approval.user, approval.rule, approval.role
  grant.by, grant.roles, grant.since_ms, grant.expires_ms = answer.by, answer.roles, now, approval.thread_until_ms
  count_retained(call.session, add_thread_grant(call.session, grant))
  add_member(call.session, approval.user)
  emit('thread_grant_given', call, { approval = id, by = answer.by, user = approval.user })
end

if answer.refusal then return refuse(answer.refusal) end
if not call then return refuse('unknown_approval') end
if approval.operation == operation then return accept('recorded') end
if answer.digest ~= approval.digest then return refuse('wrong_digest') end
if not may_answer() then return refuse('wrong_approver') end
if approval.state == 'open' and ended_meanwhile(call) then approval = load_approval(id) end
if approval.state ~= 'open' then
  if not approval.by then return refuse('approval_' .. approval.state) end
  local reason = has_word('spent revoked expired voided', approval.state) and 'grant_' .. approval.state or 'already_decided'
  if not repeats_the_answer() then return refuse(reason) end
  return accept(reason)
end
if answer.problem then return refuse(answer.problem, answer.cause) end
local offer = (edit or approval).offer
if answer.for_thread and not offer then return refuse('not_offered') end
if edit and not store_payload(call, edited_facts .. string.match(payload_of(call), '\n[^\n]*\n') .. edited_arguments) then
  return refuse('edit_refused', 'arguments_too_large')
end

approval.operation, approval.approved, approval.by, approval.roles = operation, answer.approved, answer.by, answer.roles
if not answer.approved then
  close_approval(call, approval, 'declined')
  conclude(call, approval.kind .. '_declined', { message = answer.message, approval = id, by = answer.by })
  return accept('recorded')
end

approval.same = answer.same
if edit then apply_edit() end
if answer.for_thread then grant_for_thread(offer) end

-- By default a grant outlasts the wait for one more approval, or as long a wait for a client.
approval.grant_expires_ms = now + (answer.expires_in_ms or (call.approval_ms + call.run_ms))
local consents = consents_name(call.session, answer.by)
approval.consents_version = version_of(redis.call('GET', stamp_key(consents)))
call.grants_expire_ms = math.min(approval.grant_expires_ms, call.grants_expire_ms or math.huge)
if approval.kind == 'approval' or not call.approver then call.approver = answer.by end
close_approval(call, approval, 'granted')
enqueue(call, { reason = 'approved', approval = id, by = answer.by, detail = approval.kind, edited = edit and true })
-- With no client, Python sees whether another person must be asked, before anyone is told that a device is missing.
if pick(call) then route(call) else schedule(call, setting('recheck_interval_ms')) end
return accept('recorded')
