-- One write by a run's lease owner, which also extends the lease. Writes are numbered, and so safe to resend.
-- `answered` is the number of the last write for which the lease owner got a reply.
-- Returns: written | fenced
-- Uses: runs/leases, store/staging
local id, token, number, answered, write = unpack(ARGV, 1, 5)

local run = load_run(id)
if not run or run.token ~= token then return 'fenced' end
if tonumber(answered) > tonumber(run.writes) then
  -- Redis has lost writes. Going on would leave a hole in the history, so the run is taken up again from what is left.
  unfence(run)
  wake_run(id)
  return 'fenced'
end
if tonumber(number) <= tonumber(run.writes) then return 'written' end

local chat, writes = chat_of(run), {}
local DELTA_BYTES = 150 -- what an entry of the feed takes besides its text

function writes.renew() end

function writes.trim(oldest)
  redis.call('LTRIM', history_key(chat), oldest, -1)
end

function writes.text(text)
  local message_id = draft_of(id)
  if redis.call('APPEND', draft_key(id), text) == #text then list_part(chat, message_id, 'text') end
  count_retained(run.session, #text + DELTA_BYTES)
  announce(run, cjson.encode({ type = 'text', run_id = id, message_id = message_id, text = text }))
end

function writes.reasoning(delta)
  local message_id, part_id = draft_of(id), run.reasoning
  if not part_id then
    part_id = 'p' .. string.sub(message_id, 2) .. '_' .. run.step
    redis.call('HSET', run_key(id), 'reasoning', part_id)
    list_part(chat, message_id, part_id)
  end
  redis.call('APPEND', reasoning_key(id), delta)
  count_retained(run.session, #delta + DELTA_BYTES)
  announce(run, cjson.encode({ type = 'reasoning', run_id = id, message_id = message_id, part_id = part_id, delta = delta }))
end

-- A server tool begins or ends, or a call is given an earlier outcome. `HeldRun.record_tool` makes the inputs.
function writes.tool(json, arguments, result)
  local call = cjson.decode(json)
  call.session, call.thread, call.in_run = run.session, run.thread, id
  record_tool(call, { first = true, arguments = arguments, reason = call.reason, message = call.message, result = result })
  if call.reason then redis.call('HDEL', step_key(id), 'begun:' .. call.id) else redis.call('HSET', step_key(id), 'begun:' .. call.id, '') end
end

function writes.note(kind, body)
  add_history(run, kind, body)
  count_retained(run.session, #body)
  if kind == 'late' then redis.call('LREM', late_results_key(chat), 1, body) end
end

function writes.discard()
  discard_draft(run)
end

function writes.open_step(response, plan)
  local message_id = publish_draft(run)
  if message_id then redis.call('HSET', step_key(id), 'message', message_id) end
  add_history(run, 'response', response)
  count_retained(run.session, #response)
  set_fence(id, token, redis.call('HINCRBY', run_key(id), 'step', 1))
  redis.call('HSET', step_key(id), 'plan', plan)
end

function writes.tokens(input, output)
  for name, amount in pairs({ input_tokens = tonumber(input), output_tokens = tonumber(output) }) do
    redis.call('HINCRBY', run_key(id), name, whole(amount))
    count_usage(run.session, name, amount)
  end
end

function writes.keep(name, value)
  redis.call('HSET', step_key(id), name, value)
end

function writes.announce(name, event)
  if redis.call('HSETNX', step_key(id), name, '') == 1 then announce(run, event) end
end

local function close_step(bytes)
  delete_step(run)
  count_retained(run.session, bytes)
  redis.call('HDEL', run_key(id), 'takeovers')
end

function writes.close_step(results)
  add_history(run, 'results', results)
  close_step(#results)
end

-- If Redis has lost the staged entry, the step is taken up again.
function writes.close_staged_step(name, bytes)
  local staged = find_staged(name, 'list')
  if not staged then return writes.release() or 'fenced' end
  redis.call('LMOVE', staged, history_key(chat), 'LEFT', 'RIGHT')
  close_step(tonumber(bytes))
end

function writes.park()
  park_run(run)
end

function writes.release()
  unfence(run)
  wake_run(id)
end

function writes.complete(response, message)
  publish_draft(run, true)
  if response ~= '' then add_history(run, 'response', response) end
  finish_run(run, 'completed', 'completed', message)
end

function writes.finish(state, reason, message)
  finish_run(run, state, reason, message)
end

redis.call('HSET', run_key(id), 'writes', number)
extend_lease(run)
return writes[write](unpack(ARGV, 6)) or 'written'
