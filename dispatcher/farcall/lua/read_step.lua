-- Read the calls that a run waits for, in the model's order, once its step has made them all. Writes nothing.
-- Returns: {JSON of one open call, ...}; `_chat.py` describes the fields.
-- Uses: runs
local id, session = unpack(ARGV)

local run = load_run(id)
if not run or run.session ~= session or run.cancelled then return {} end
if run.state ~= 'parked' and redis.call('HEXISTS', step_key(id), 'announced:') == 0 then return {} end

local calls = {}
for _, call_id in ipairs(redis.call('SMEMBERS', run_calls_key(id))) do calls[#calls + 1] = load_call(call_id) end
table.sort(calls, function(a, b) return (tonumber(a.slot) or 0) < (tonumber(b.slot) or 0) end)
for i, call in ipairs(calls) do
  local offered = call.offered and load_client(call.pool, call.offered)
  calls[i] = cjson.encode({
    call_id = call.id, state = call.state, client = call.client or (offered and offered.id), approval_id = call.approval,
  })
end
return calls
