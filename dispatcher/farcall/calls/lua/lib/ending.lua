-- Giving a call its one outcome.
-- Uses: calls/records, calls/journal, calls/waking, sessions/groups, sessions/members

-- Close the call's open approval: remove it from the indexes, and notify clients and waiters.
local function close_approval(call, approval, state)
  call.approval, approval.state, approval.offer = nil, state, nil
  redis.call('ZREM', approvals_key(call.session), approval.id)
  redis.call('ZREM', all_approvals_key(), approval.id)
  local tenant = tenant_of(call.session) or '/'
  redis.call('ZREM', approvals_key(tenant), approval.id)
  save_approval(approval)
  notify_session(call.session, 'approval_closed', approval.id, state)
  notify_waiters(call, 'approval_closed', approval.id)
end

-- Void an ended call's open approvals and unspent grants. Each keeps how the call ended, for a link that is opened later.
-- One that made a thread grant stays as long as that, so that its id can revoke it.
local function retire_approvals(call, reason, retention_ms)
  keep_members(call.session) -- so that erasing their user finds them
  for id in words(add_word(call.voided, call.approvals)) do
    work = work + 20
    local approval = load_approval(id)
    if approval then
      refund_retained(call.session, #(approval.schema or ''))
      approval.schema, approval.ending = nil, { tool = call.tool, status = call.state, reason = reason }
      save_approval(approval)
      count_retained(call.session, #cjson.encode(approval))
    end
    if approval and approval.state == 'open' then
      close_approval(call, approval, reason == 'approval_expired' and 'expired' or 'withdrawn')
    elseif approval and approval.state == 'granted' then
      approval.state = approval.grant_expires_ms <= now and 'expired' or 'withdrawn'
      save_approval(approval)
    end
    redis.call('PEXPIRE', approval_key(id), whole(math.max(retention_ms, (approval and approval.thread_until_ms or 0) - now)))
  end
end

local function leave_open_calls(call)
  -- Deleting first lets a full Redis go on with the script, so that calls can still end.
  redis.call('DEL', call_key(call.id))
  if not call.payload then redis.call('DEL', payload_key(call.id)) end
  redis.call('ZREM', due_key(), call.id)
  redis.call('ZREM', open_key(call.session), call.id)
  local tenant = tenant_of(call.session)
  if tenant then redis.call('ZREM', open_key(tenant), call.id) end
  if call.group == HOSTS then redis.call('ZREM', open_key(HOSTS), call.id) end
  if call.bytes and redis.call('DECRBY', open_bytes_key(call.session), whole(call.bytes)) <= 0 then
    redis.call('DEL', open_bytes_key(call.session))
  end
end

-- For a late result, the payload has gone. They are then the last member of the call's outcome, which has no result.
local function edited_arguments_of(call)
  if is_open(call) then return arguments_of(call) end
  return string.match(redis.call('LINDEX', outcome_key(call.id), 0) or '', ',"edited_arguments":(.*)}$') or 'null'
end

-- The order of the first members is fixed: `ended_call_from_outcome` reads them. Ids and tool names need no escaping.
-- It is one concatenation, as far as the usual members go, since Lua hashes each piece that it makes.
local function write_outcome(call, status, started, reason, message, more)
  local tenant, session = split_session(call.session)
  local attempt, digest, policy, started_ms = call.attempt, call.digest, call.policy, call.started_ms
  local rule, caller, client, user = call.rule or policy and '', call.caller, call.client, call.user
  return '{"call_id":"' .. call.id .. '","session":"' .. session .. '","status":"' .. status .. '","tool":"' .. call.tool
    .. (attempt and '","attempt":"' or '') .. (attempt or '')
    .. (tenant and '","tenant":"' .. tenant or '') .. '","started":"' .. started .. '","reason":"' .. reason
    .. (started == 'no' and call.approvals and '","asked":true,"message":' or '","message":')
    .. (message == '' and '""' or cjson.encode(message))
    .. (digest and ',"receipt":{"digest":"' or ',"receipt":{') .. (digest or '') .. (digest and '",' or '')
    .. '"submitted_ms":' .. call.submitted_ms .. (started_ms and ',"started_ms":' or '') .. (started_ms or '')
    .. (policy and ',"policy_version":' or '') .. (policy or '')
    .. (rule and ',"rule":' or '') .. (rule and quoted(rule) or '')
    .. (call.rules and ',"rules":' .. call.rules or '')
    .. (call.approver and ',"approver":' .. cjson.encode(call.approver) or '')
    .. (call.editor and ',"editor":' .. cjson.encode(call.editor) or '')
    .. (caller and ',"caller":' or '') .. (caller and quoted(caller) or '')
    .. (client and ',"client":' or '') .. (client and cjson.encode(client) or '')
    .. (user and ',"user":' or '') .. (user and cjson.encode(user) or '')
    .. ',"ended_ms":' .. now_text
    .. '},"result":' .. (more.result or 'null') .. ',"attachments":' .. (more.attachments or '[]')
    .. (call.editor and ',"edited_arguments":' .. edited_arguments_of(call) .. '}' or '}')
end

-- `more` may hold: message, result, attachments, reporter (the client instance that sent the result), and event fields.
-- With `staged`, that key already holds the outcome, whose size is `call.large`. Returns the outcome, unless it is large.
local function conclude(call, reason, more)
  more = more or {}
  work = work + 10
  local status, started, message = explain_reason(reason)
  local lost = reason == 'state_lost'
  check_move(call, status)
  assert(lost or (started == 'no') == (call.state ~= 'running'), 'the outcome would be untrue')
  local retention_ms = setting('outcome_retention_ms')
  local key_retention_ms = math.max(retention_ms, setting('key_retention_ms'))
  -- The caller of a keyed or approved call may come back much later, so its outcome is kept longer, until `mark_read`.
  -- Runs and executions keep their own copy.
  local awaited = (call.key or call.approvals) and not (call.run or call.execution)
  local kept_ms = whole(awaited and key_retention_ms or retention_ms)
  -- An ordinary call leaves no record. Its outcome then stands in for one, so it must be cheap to read.
  local ordinary = more.reporter and not (call.hosted or call.editor or more.staged) and #more.result + #more.attachments < 2048
    and not is_request_client(call.instance or more.reporter)
  call.attempt = ordinary and string.sub(call.claim, 1, 8) or nil
  local outcome = not more.staged and write_outcome(call, status, started, reason, more.message ~= '' and more.message or message, more)
  local bytes = outcome and #outcome or call.large
  local edited_arguments = call.editor and call.execution and arguments_of(call)

  if call.state ~= 'new' then leave_open_calls(call) end
  local key = outcome_key(call.id)
  if outcome then redis.call('RPUSH', key, outcome) else redis.call('RENAME', more.staged, key) end
  -- From here on, a large result is only referred to.
  if more.reporter and bytes > LARGE_VALUE_BYTES then call.large, outcome = bytes, nil end
  redis.call('PEXPIRE', key, kept_ms)
  count_stored(call.session, 1, bytes + 2 * SMALL_EVENT_BYTES)
  count_usage(call.session, 'calls', 1)
  -- Erasing its user must find the outcome, for as long as that is kept.
  if call.hosted and call.user and (awaited or call.state == 'new') then add_member(call.session, call.user) end
  more.reason, more.message = reason, more.message ~= '' and more.message or message
  more.detail = call.approval -- an open one closes with the call
  move(call, status, 'call_ended', more)
  if call.approvals then retire_approvals(call, reason, key_retention_ms) end
  if not ordinary then
    call.claim, call.reported = lost and '*' or call.claim, more.reporter and true
    save_ended_call(call, kept_ms)
  end
  if call.key then
    redis.call('SET', key_key(call.key), call.id .. ' ' .. call.request .. ' ' .. status, 'PX', whole(key_retention_ms))
  end
  if call.key or awaited then count_retained(call.session, 250 + (awaited and bytes or 0)) end

  if call.run then report_to_run(call, outcome) end
  if call.execution then report_to_execution(call, outcome, edited_arguments) end
  notify_waiters(call, 'outcome', bytes <= LARGE_BYTES and outcome or '') -- they read a large one themselves
  if call.instance and call.instance ~= more.reporter then
    notify_client(load_client(call.group, call.instance), 'ended', call.id)
  end
  return outcome
end
