-- Read what a client's gateway must do about a call. Writes nothing.
-- Returns: {start, order, durability} for a retry-safe call that was started on this client
--          | {review, record, payload, policy stamp, labels, its thread's, the client's fields, {fingerprint, declaration},
--             consents stamp, consents, approvals} for one that this client could take
--          | {large, session, bytes} | {none}
-- Uses: calls/starting
local id, group, instance, has_turn = unpack(ARGV)

local call = load_call(id)
if not call or call.group ~= group or not is_open(call) then return { 'none' } end
local large = needs_turn(call, has_turn)
if large then return large end
if call.instance == instance and call.direct then return { 'start', start_order(call), setting('durability') } end
local client = load_client(group, instance)
if not is_unplaced(call) or not can_run(call, client) then return { 'none' } end

local consents = consents_name(call.session, group == HOSTS and (call.user or '') or client.user)
local approvals = {}
for approval_id in words(call.approvals) do
  approvals[#approvals + 1] = redis.call('GET', approval_key(approval_id)) or nil
end
return {
  'review', encode_call(call), payload_of(call),
  policy_stamp_of(call.session), labels_of(call.session), thread_labels_of(call),
  redis.call('HGETALL', client_key(group, instance)),
  redis.call('HMGET', toolset_key(client.toolset), 't:' .. call.tool, 'd:' .. call.tool),
  redis.call('GET', stamp_key(consents)) or '', redis.call('GET', document_key(consents)) or '', approvals,
}
