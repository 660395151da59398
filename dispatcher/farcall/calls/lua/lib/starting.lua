-- Finding a client for a call, and starting it there.
-- Uses: calls/cancelling, calls/sources

local function has_tool_for(call, client)
  local fingerprint = fingerprint_of(client, call.tool)
  return fingerprint and (not call.match or call.match == fingerprint)
end

local function can_run(call, client)
  return client and client.process
    and (not call.target or call.target == client.id)
    and (not call.only_user or call.only_user == client.user)
    and has_tool_for(call, client)
end

-- A cache of each session's labels, for this run of the script.
local known_labels = {}

local function labels_of(session)
  known_labels[session] = known_labels[session] or redis.call('GET', labels_key(session)) or ''
  return known_labels[session]
end

local function thread_labels_of(call)
  return call.thread and redis.call('HGET', thread_labels_key(call.session), call.thread) or ''
end

-- The policy inputs: all that the call's judgement for this client depends on. `calls/judge.py` builds the same text.
local function policy_inputs(call, client)
  local name = call.consent_user and consents_name(call.session, call.consent_user)
  local consents = name and redis.call('GET', stamp_key(name))
  return policy_stamp_of(call.session) .. '|' .. labels_of(call.session) .. '|'
    .. client.facts_digest .. '|' .. client.toolset .. '|' .. (consents or '')
    .. (call.thread and '|' .. thread_labels_of(call) or '')
end

local function with_labels(text, labels, mark)
  for label in words(labels) do
    if not has_word(text, mark .. label) then text = add_word(text, mark .. label) end
  end
  return text
end

-- Returns the mark under which the session stores them. `model/threads.py` describes the marks.
-- Past 10,000 labelled threads there is no room to say whose they are, so they become every thread's.
local function label_thread(call)
  local key, before = thread_labels_key(call.session), thread_labels_of(call)
  if before == '' and redis.call('HLEN', key) >= 10000 then return '*' end
  if not call.in_run then redis.call('SADD', outside_threads_key(call.session), call.thread) end
  local after = with_labels(before, call.labels, '')
  if after ~= before then
    redis.call('HSET', key, call.thread, after)
    count_retained(call.session, #call.thread + #after)
  end
  return '#'
end

local function label_session(call)
  local before = labels_of(call.session)
  local after = with_labels(before, call.labels, call.thread and label_thread(call) or '')
  if after ~= before then
    redis.call('SET', labels_key(call.session), after)
    count_retained(call.session, #after - #before)
  end
  known_labels[call.session] = after
  if call.id then add_call_as_source(call) end
end

local function labels_to_remember(call)
  return call.session .. '\t' .. labels_of(call.session)
    .. (call.thread and '\t' .. chat_of(call) .. '\t' .. thread_labels_of(call) or '')
end

-- The caller has checked the deadline, the client and the policy inputs, and has spent the grants.
local function start(call, client, claim)
  call.instance, call.client, call.claim = client.instance, client.id, claim
  call.offered, call.inputs = nil, nil
  if call.group ~= HOSTS then call.user = client.user end
  if call.labels then label_session(call) end
  if call.state == 'running' then
    emit('call_resent', call, {})
  else
    call.started_ms, call.deadline_ms = now_text, call.grants_expire_ms and now + call.run_ms or call.deadline_ms
    call.run_ms, call.approval_ms, call.queued_ms = nil -- it can never wait again
    move(call, 'running', 'call_started', { by = call.approver, detail = call.labels })
  end
  schedule(call, setting('recheck_interval_ms'))
end

local function host_context(call)
  local tenant, session = split_session(call.session)
  return cjson.encode({ tenant = tenant, session = session, user = call.user })
end

-- Four lines: the digest of the output schema, `labels_to_remember` if the call adds any, the caller's
-- `traceparent`, and the `start` frame.
local function start_order(call)
  return (call.schema or '') .. '\n' .. (call.labels and labels_to_remember(call) or '')
    .. '\n' .. (call.trace or '') .. '\n{"type":"start","call_id":"' .. call.id .. '","claim":"' .. call.claim
    .. '","tool":"' .. call.tool .. '","caller":' .. quoted(call.caller)
    .. ',"timeout_ms":' .. whole(math.max(0, call.deadline_ms - now))
    .. (call.direct and ',"direct":true' or ',"direct":false') .. (call.cancelled and ',"cancelled":true' or '')
    .. (call.group == HOSTS and ',"context":' .. host_context(call) or '')
    .. ',"arguments":' .. arguments_of(call) .. '}'
end

-- The order in which clients are offered the call: the one that sent its run's message, and then by focus.
local function candidates(call)
  local clients = clients_of(call.group)
  if not call.sender then return clients end
  local all = {}
  for _, client in ipairs(clients) do table.insert(all, client.id == call.sender and 1 or #all + 1, client) end
  return all
end

-- `preferred` if it can run the call. Else the first candidate, or the next after the last offer.
local function pick(call, preferred)
  local client = preferred and load_client(call.group, preferred)
  if can_run(call, client) then return client end
  local first, passed = nil, not call.offered
  for _, client in ipairs(candidates(call)) do
    if (passed or not first) and can_run(call, client) then
      if passed then return client end
      first = client
    end
    passed = passed or client.instance == call.offered
  end
  return first
end

-- An approved call waits for a client as long as its grants last, and its `run_ms` begins when it starts.
local function enqueue(call, more)
  call.deadline_ms = call.grants_expire_ms or now + number_of(call.run_ms)
  if call.grants_expire_ms then call.queued_ms = now end
  if more then move(call, 'queued', 'call_queued', more) end
end

local function attempts_of(call)
  return call.claim and tonumber(string.match(call.claim, '%-(%d+)$')) or 0
end

-- Say that no device can take the call, and whose is missing: once, and once more after each approval.
local function report_waiting(call)
  local stage = string.match(call.approvals or '', '%S*$') -- its latest approval
  if call.hosted or call.reported_waiting == stage then return end
  call.reported_waiting = stage
  local user = call.only_user
  for _, client in ipairs(user and {} or candidates(call)) do
    if not user and (not call.target or call.target == client.id) and has_tool_for(call, client) then user = client.user end
  end
  emit('call_waiting', call, { user = user, detail = whole(call.deadline_ms) })
end

-- Start a retry-safe call on the client, if there is one, or else offer it. Saves the call.
-- `judged` says whether the call's judgement is current for this client. If not, its gateway judges the call again.
local function deliver(call, client, judged)
  local direct = judged and call.direct and not is_request_client(client.instance)
  -- Under a limit, its gateway claims the first attempt, which pays for all.
  if direct and (not call.debits or call.state == 'running') then
    start(call, client, call.claim and call.secret .. '-' .. (attempts_of(call) + 1) or call.secret .. '-1')
    -- Under strict durability, the gateway must fetch the start order itself, and confirm that it is durable.
    if setting('durability') ~= 'relaxed' then return notify_client(client, 'check', call.id) end
    return notify_client(client, 'start', call.id, start_order(call))
  end
  if call.state == 'new' then move(call, 'queued', 'call_queued', {}) end
  if not client then report_waiting(call) end
  call.offered = client and client.instance
  schedule(call, client and setting('offer_timeout_ms') or setting('recheck_interval_ms'))
  notify_client(client, direct and 'claim' or judged and 'offer' or 'check', call.id, call.tool)
end

-- Find a client for a call that has none, and deliver the call.
local function route(call, preferred)
  if call.state ~= 'new' and ended_meanwhile(call) then return end
  work = work + 5
  local client = pick(call, preferred)
  deliver(call, client, client and policy_inputs(call, client) == call.inputs)
end

-- The client instance that runs the call will never report. Resend a retry-safe call, up to 10 attempts; end any other.
local function abandon(call, reason)
  if not call.direct or call.cancelled or attempts_of(call) >= 10 then return conclude(call, reason) end
  redis.call('ZREM', due_key(), call.id)
  emit('call_released', call, { reason = reason })
  call.instance = nil
  route(call)
end

local function has_reloaded(group, departed)
  for _, client in ipairs(clients_of(group)) do
    if client.process and client.id == departed.id then return true end
  end
end

-- Abandon a running call whose client is gone. Otherwise repeat its notifications, since one may have been lost.
local function recheck_running(call)
  local client = load_client(call.group, call.instance)
  if not is_request_client(call.instance) then
    if not client or client.lost then return abandon(call, 'client_lost') end
    -- There is no reason to wait out the lease of a tab that has reloaded.
    if call.direct and not client.process and has_reloaded(call.group, client) then return abandon(call, 'interrupted') end
  end
  if call.direct then notify_client(client, 'check', call.id) end
  if call.cancelled then notify_client(client, 'cancel', call.id) end
  schedule(call, setting('recheck_interval_ms'))
end
