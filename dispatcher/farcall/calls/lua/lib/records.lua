-- Reading and writing the records of calls and approvals. `model/records.py` describes them, and the loader makes
-- `decode_call` and `encode_call` from its list of header fields.
-- Uses: audit/events, calls/chat

-- A call that its client finished in the ordinary way leaves only its outcome, whose first members say enough.
local function ended_call_from_outcome(id)
  local outcome = redis.call('LINDEX', outcome_key(id), 0) or ''
  local session, state, tool, attempt, rest = string.match(outcome,
    '^{"call_id":"[^"]*","session":"([^"]*)","status":"(%a+)","tool":"([^"]*)","attempt":"([^"]*)"()')
  if not session then return nil end
  local tenant = string.match(outcome, '^,"tenant":"([^"]*)"', rest)
  return { session = tenant and tenant .. '/' .. session or session, state = state, tool = tool, attempt = attempt, reported = true }
end

local function load_call(id)
  work = work + 3
  local text = redis.call('GET', call_key(id))
  if text and string.byte(text) ~= 123 then return decode_call(text, id) end
  local call = text and cjson.decode(text) or ended_call_from_outcome(id) -- an ended call's record is JSON
  if call then call.id, call.group = id, call.hosted and HOSTS or call.session end
  return call
end

local function save_call(call)
  redis.call('SET', call_key(call.id), encode_call(call))
end

-- What stays of an ended call: enough to answer a resent submission and a late result.
local function save_ended_call(call, lifetime_ms)
  redis.call('SET', call_key(call.id), cjson.encode({
    state = call.state, session = call.session, hosted = call.hosted, tool = call.tool,
    claim = call.claim, attempt = call.attempt, direct = call.direct, reported = call.reported,
    thread = call.thread, in_run = call.in_run, editor = call.editor, large = call.large,
    submitted_ms = not call.reported and call.submitted_ms or nil, -- for a late result's receipt
  }), 'PX', lifetime_ms)
end

-- Three lines that Lua never decodes: the facts that only Python reads, the output schema, and the arguments.
local function payload_of(call)
  return call.payload_at and string.sub(call.payload, call.payload_at) or call.payload or redis.call('GET', payload_key(call.id))
end

-- A small payload stays in the record, and `open_calls` bounds it. A large one is not copied with each change of state,
-- and an edit does not move it back. False, with nothing written, if the session has no room for it.
local function store_payload(call, payload)
  if #payload <= 2048 and not call.bytes then
    call.payload = payload
    if call.payload_at then call.payload_at = nil end
    return true
  end
  local key, before = open_bytes_key(call.session), call.bytes or 0
  local others = tonumber(redis.call('GET', key) or 0) - before
  if others > 0 and #payload > before and others + #payload > setting('open_bytes') then return false end
  redis.call('INCRBY', key, whole(#payload - before))
  redis.call('SET', payload_key(call.id), payload)
  call.bytes, call.payload, call.payload_at = #payload, nil, nil
  return true
end

-- The reply that has a gateway ask again in the session's turn, so that Redis reads no two large payloads in a row.
local function needs_turn(call, has_turn)
  return has_turn == '' and call.bytes and call.bytes > LARGE_VALUE_BYTES and { 'large', call.session, call.bytes }
end

local function arguments_of(call)
  if call.bytes then work = work + call.bytes / 256 end
  local text = call.payload or payload_of(call)
  local schema_at = string.find(text, '\n', call.payload_at or 1, true) + 1
  return string.sub(text, string.find(text, '\n', schema_at, true) + 1)
end

local function is_open(call)
  return call.state == 'queued' or call.state == 'running' or call.state == 'awaiting_approval'
end

-- An open call's record begins with its state.
local function is_running(id)
  return redis.call('GETRANGE', call_key(id), 0, 6) == 'running'
end

-- Whether the call needs a client: it is queued, or is retry-safe and has lost the one that it had.
local function is_unplaced(call)
  return call.state == 'queued' or (call.state == 'running' and not call.instance)
end

-- Whether to accept a result with this claim nonce. For a retry-safe call, any attempt's nonce is accepted.
-- If Redis has lost the claim (`*`), any nonce is. `attempt` only tells a repeated result from a stranger's.
local function is_claimed_by(call, claim)
  if claim == call.claim or call.claim == '*' then return true end
  if call.attempt then return string.sub(claim, 1, 8) == call.attempt end
  return call.direct and call.claim and string.match(claim, '^%x+') == string.match(call.claim, '^%x+')
end

-- Fail the script if the table in `model/lifecycle.py` lacks this move.
local function check_move(call, state)
  if not may_move(call.state, state) then error('a call cannot go from ' .. call.state .. ' to ' .. state) end
end

-- Whether the run or the script that made the call has gone on without its outcome.
local function is_abandoned(call)
  if call.run then return redis.call('SISMEMBER', run_calls_key(call.run), call.id) == 0 end
  return (redis.call('HGET', execution_key(call.execution), 'state') or 'ended') == 'ended'
end

-- Pass a change of state on to the thread of the call's run. `more` is the event's.
local function move_in_chat(call, more)
  local news = { first = more.from == 'new', edited = more.edited }
  if news.first or news.edited or call.state == 'running' then news.arguments = arguments_of(call) end
  if call.state == 'awaiting_approval' then news.approval = { id = more.approval, kind = more.detail } end
  if more.reason == 'approved' or call.state == 'declined' then
    news.decision = { approved = more.reason == 'approved', by = more.by }
  end
  if not is_open(call) then
    news.reason, news.message, news.result = more.reason, more.message, more.result
    news.late = more.from == 'running' and call.state ~= 'unknown' and is_abandoned(call) or nil
  end
  record_tool(call, news)
end

-- Change a call's state, with its event. Nothing else sets the state.
local function move(call, state, kind, more)
  check_move(call, state)
  more.from, call.state = call.state, state
  if call.in_run then move_in_chat(call, more) end
  if setting('audit_payloads') == 0 then
    more.result = nil
  elseif more.from == 'new' then
    more.arguments = arguments_of(call)
  end
  -- A call has only a few of these, so `stored_calls` bounds the small ones.
  local bytes = write_event(kind, call, more)
  if bytes > SMALL_EVENT_BYTES then count_retained(call.session, bytes) end
end

-- Save an open call, and have a sweep look at it after `wait_ms`, or at its deadline.
local function schedule(call, wait_ms)
  save_call(call)
  redis.call('ZADD', due_key(), whole(call.deadline_ms < now + wait_ms and call.deadline_ms or now + wait_ms), call.id)
end

local function load_approval(id)
  local text = redis.call('GET', approval_key(id))
  return text and cjson.decode(text) or nil
end

local function save_approval(approval)
  redis.call('SET', approval_key(approval.id), cjson.encode(approval))
end

local function notify_waiters(call, kind, body)
  local waiters = call.waiters
  if not waiters then return end
  if not string.find(waiters, ' ', 1, true) then return notify(waiters, kind, '-', call.id, body) end
  for process in words(waiters) do notify(process, kind, '-', call.id, body) end
end

-- Only the newest 32 waiting processes are notified. The others find the outcome by polling.
local function add_waiter(call, process)
  if process == '' or has_word(call.waiters, process) then return false end
  call.waiters = string.sub(add_word(call.waiters, process), -32 * (#process + 1))
  return true
end
