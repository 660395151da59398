-- Convert keys from stored format 1. Each conversion is atomic, and recognises a key that is already converted, so any
-- number of processes may migrate at once, and any may be killed. Safe to resend.
-- The inputs come in pairs: a kind of key in format 1, and the rest of its name. The kind `done` comes last.
-- Returns: migrating | ready
local marked = redis.call('GET', settings_key()) or ''
if string.sub(marked, 1, 3 + #FORMAT) ~= 'to:' .. FORMAT then return 'ready' end
redis.call('DEL', PREFIX) -- At maxmemory, Redis checks only the first write, and allows a DEL.

local convert = {}

-- As in `sessions/lua/lib/members.lua`, which cannot run before the migration is done. The next sweep sets the time.
local function add_member(session, user)
  redis.call('SADD', members_key(session), user)
  redis.call('ZADD', user_sessions_key('', user), 0, session)
  redis.call('ZADD', members_due_key(), 0, session)
end

local function rename(old, new)
  if redis.call('EXISTS', PREFIX .. old) == 1 then redis.call('RENAME', PREFIX .. old, new) end
end

local function rename_node_field(key)
  local process = redis.call('HGET', key, 'node')
  if not process then return end
  redis.call('HSET', key, 'process', process)
  redis.call('HDEL', key, 'node')
end

local function convert_open_call(id, call)
  local arguments, schema, progress =
    unpack(redis.call('HMGET', payload_key(id), 'arguments', 'output_schema', 'progress'))
  local facts = {}
  for _, name in ipairs({ 'nonce', 'entry', 'resources', 'mapped', 'authorizers', 'asks', 'context', 'own_labels' }) do
    facts[name], call[name] = call[name], nil
  end
  for _, name in ipairs({ 'caller', 'purpose', 'rule', 'user' }) do
    call[name] = call[name] and string.gsub(call[name], '%z', ' ') -- NULs now separate the header's fields
  end
  if call.user then add_member(call.session, call.user) end
  -- A call stays with the user whom its approvals name. See `ask` in `calls/lua/lib/judgement.lua`.
  if call.approvals and not call.hosted then
    for approval_id in string.gmatch(call.approvals, '%S+') do
      local approval = cjson.decode(redis.call('GET', approval_key(approval_id)) or '{}')
      call.only_user = call.user or approval.user or call.only_user -- `user` is set once it has started
    end
  end
  call.instance, call.progress, call.direct = call.holder, progress or nil, call.direct and '1' or nil
  call.in_run = call.run
  call.holder, call.basis, call.attempts = nil -- With no policy inputs, it is judged again before it starts.
  redis.call('DEL', payload_key(id))
  redis.call('SET', payload_key(id),
    (next(facts) and cjson.encode(facts) or '{}') .. '\n' .. (schema or '') .. '\n' .. (arguments or '{}'))
  redis.call('SET', call_key(id), encode_call(call))
end

function convert.call(id)
  local text = redis.call('GET', call_key(id))
  local call = text and string.sub(text, 1, 1) == '{' and cjson.decode(text)
  if not (call and call.pool) then return end -- Most ended calls have no pool, and need no change.
  call.hosted, call.pool = call.pool == HOSTS and '1' or nil, nil
  if call.deadline_ms then return convert_open_call(id, call) end
  redis.call('SET', call_key(id), cjson.encode(call), 'KEEPTTL')
end

-- Decode only the members before the result, which is client JSON.
function convert.outcome(id)
  local outcome = redis.call('LINDEX', outcome_key(id), 0)
  local ours = outcome and cjson.decode(string.sub(outcome, 1, string.find(outcome, ',"result":', 1, true) - 1) .. '}')
  if ours and ours.receipt.user then add_member(ours.session, ours.receipt.user) end
end

-- A client's own tools become a toolset.
function convert.client(name)
  local key, tools, names, bytes = PREFIX .. 'client:' .. name, {}, {}, 0
  if redis.call('EXISTS', key) == 0 or redis.call('HEXISTS', key, 'toolset') == 1 then return end
  local fields = redis.call('HGETALL', key)
  for i = 1, #fields, 2 do
    if string.match(fields[i], '^[td]:') then tools[fields[i]], names[#names + 1] = fields[i + 1], fields[i] end
    if string.match(fields[i], '^d:') then bytes = bytes + #fields[i + 1] end
  end
  table.sort(names)
  local digest = ''
  for _, field in ipairs(names) do digest = redis.sha1hex(digest .. field .. tools[field]) end
  if names[1] then redis.call('HINCRBY', toolset_key(digest), 'clients', 1) end
  for _, field in ipairs(names) do
    redis.call('HSET', toolset_key(digest), field, tools[field])
    redis.call('HDEL', key, field)
  end
  redis.call('HSET', key, 'toolset', digest, 'tool_count', #names / 2, 'tool_bytes', string.format('%d', bytes))
  rename_node_field(key)
  local group = string.match(name, '^(.*):')
  if group ~= HOSTS then add_member(group, redis.call('HGET', key, 'user')) end
end

function convert.run(id)
  rename_node_field(run_key(id))
  local session, user = unpack(redis.call('HMGET', run_key(id), 'session', 'user'))
  if session then add_member(session, user) end
end

function convert.runs(session)
  if redis.call('EXISTS', session_runs_key(session)) == 1 then return end
  for _, id in ipairs(redis.call('LRANGE', runs_key(session), 0, -1)) do
    redis.call('RPUSH', session_runs_key(session), id)
    redis.call('SADD', all_runs_key(), id)
  end
end

-- A session's chat becomes its default thread. Its messages get no turns, since nothing says which effects they had.
function convert.messages(session)
  local entries, left_ms = redis.call('XRANGE', messages_key(session), '-', '+'), redis.call('PTTL', messages_key(session))
  local first, last = entries[1], entries[#entries]
  if not first then return end
  for _, entry in ipairs(entries) do
    local id = cjson.decode(entry[2][2]).id
    redis.call('HSET', parts_key(session), 'e:' .. id, cjson.encode({ entry = entry[1] }), 'm:' .. id, 'text')
  end
  local message, letters = cjson.decode(first[2][2]), {}
  for letter in string.gmatch((string.gsub(message.text, '%s+', ' ')), '[^\128-\191][\128-\191]*') do
    if #letters == 80 then break end
    letters[#letters + 1] = letter
  end
  redis.call('HSET', thread_key(session), 'created_ms', string.format('%d', message.at_ms), 'opening', table.concat(letters))
  redis.call('ZADD', threads_key(session), string.match(last[1], '^%d+') .. '000', '')
  for _, key in ipairs(left_ms >= 0 and { thread_key(session), threads_key(session), parts_key(session) } or {}) do
    redis.call('PEXPIRE', key, string.format('%d', left_ms + 1))
  end
end

-- All that format 1 has belongs to the default tenant.
function convert.wakeups(agent) redis.call('ZADD', waking_key(agent), 0, '/') end

function convert.approvals(session)
  local open = redis.call('ZRANGE', approvals_key(session), 0, -1, 'WITHSCORES')
  for i = 1, #open, 2 do redis.call('ZADD', approvals_key('/'), open[i + 1], open[i]) end
end

-- It kept only the policy in force, and not who applied it.
function convert.policy()
  local stamp, body = unpack(redis.call('MGET', stamp_key('policy'), document_key('policy')))
  if stamp and redis.call('EXISTS', versions_key('policy')) == 0 then
    redis.call('LPUSH', versions_key('policy'), stamp .. '\t\t' .. body)
  end
end

function convert.execution(id) rename_node_field(execution_key(id)) end
function convert.node_clients(process) rename('node_clients:' .. process, process_clients_key(process)) end
function convert.visitors(session) rename('visitors:' .. session, request_clients_key(session)) end
function convert.visitor(name) rename('visitor:' .. name, PREFIX .. 'request_client:' .. name) end

-- The two counters become one.
local function merge_counter(old, session, weight)
  local count, left_ms = redis.call('GET', PREFIX .. old), redis.call('PTTL', PREFIX .. old)
  if left_ms <= 0 then return end
  redis.call('DEL', PREFIX .. old)
  redis.call('INCRBY', stored_key(session), string.format('%d', count * weight))
  redis.call('PEXPIRE', stored_key(session), string.format('%d', left_ms))
end

function convert.stored_calls(session) merge_counter('stored_calls:' .. session, session, 1e11) end
function convert.stored_bytes(session) merge_counter('stored_bytes:' .. session, session, 1) end

function convert.done()
  rename('nodes', processes_key())
  redis.call('DEL', PREFIX .. 'host_tools')
  local swept_ms, reached_ms = unpack(redis.call('HMGET', upkeep_key(), 'swept_ms', 'reached_ms'))
  redis.call('HSET', upkeep_key(), 'reached_ms', string.format('%d', math.max(tonumber(swept_ms) or 0, tonumber(reached_ms) or 0)))
  -- With no last sweep, this counts as an outage, so every client gets its full time to come back.
  redis.call('HDEL', upkeep_key(), 'swept_ms', 'behind')
  redis.call('SET', settings_key(), string.sub(marked, 4))
end

for i = 1, #ARGV, 2 do convert[ARGV[i]](ARGV[i + 1]) end
return ARGV[#ARGV - 1] == 'done' and 'ready' or 'migrating'
