-- A client leaves in three steps: it departs (and has a lease), is lost (its calls end), and is forgotten (its tools go).
-- Uses: calls/starting, sessions/members

local HOST_MEMORY_MS = 8 * 24 * 3600 * 1000 -- longer than any approval can wait

-- After a change to a group: visit its oldest open calls now, and leave the rest to the next sweep, in order.
-- A call that is due within `offer_timeout` keeps its time, so that no offer is cut short. Returns how many are open.
-- If `only_offers` matter, the rest need no hurrying: an offer is due within `offer_timeout` anyway.
local function revisit_calls(group, visit, only_offers)
  local ids, rest, hurried = redis.call('ZRANGE', open_key(group), 0, only_offers and 49 or 999), {}, {}
  for i, id in ipairs(ids) do
    if i > 50 or has_worked_enough() then
      rest[#rest + 1] = id
    else
      local call = load_call(id)
      if call and call.group == group and is_open(call) then visit(call) end
    end
  end
  for i, due_ms in ipairs(rest[1] and redis.call('ZMSCORE', due_key(), unpack(rest)) or {}) do
    if due_ms and tonumber(due_ms) > now + setting('offer_timeout_ms') then
      hurried[#hurried + 1] = whole(now - #rest + i)
      hurried[#hurried + 1] = rest[i]
    end
  end
  if hurried[1] then redis.call('ZADD', due_key(), unpack(hurried)) end
  work = work + #rest / 2
  return #ids
end

-- Clients with the same tools share one toolset, which goes with the last of them.
local function release_toolset(toolset)
  if toolset ~= '' and redis.call('HINCRBY', toolset_key(toolset), 'clients', -1) <= 0 then
    redis.call('DEL', toolset_key(toolset))
  end
end

local function emit_client(kind, group, client)
  if group == HOSTS or is_request_client(client.instance) then return end
  emit(kind, { session = group, client = client.id, user = client.user }, {})
end

local function depart(group, client)
  local key, member = client_key(group, client.instance), group .. ' ' .. client.instance
  redis.call('HDEL', key, 'process', 'connection')
  redis.call('HSET', key, 'left_us', now_us)
  redis.call('SREM', process_clients_key(client.process), member .. ' ' .. client.connection)
  redis.call('ZADD', leases_key(), whole(now + setting('lease_ms')), member)
  emit_client('client_disconnected', group, client)
  if group ~= HOSTS then keep_members(group) end
  revise(group)
  work = work + 10
  revisit_calls(group, function(call)
    if call.offered == client.instance then route(call) end
  end, true)
end

local function forget(group, client)
  redis.call('DEL', client_key(group, client.instance))
  redis.call('ZREM', clients_key(group), client.instance)
  redis.call('ZREM', leases_key(), group .. ' ' .. client.instance)
  release_toolset(client.toolset)
  revise(group)
  work = work + 10
end

-- The caller must then revisit the group's calls.
local function lose(group, client)
  redis.call('ZREM', leases_key(), group .. ' ' .. client.instance)
  redis.call('HSET', client_key(group, client.instance), 'lost', 1)
  emit_client('client_lost', group, client)
  if client.toolset == '' then return forget(group, client) end
  local memory_ms = group == HOSTS and HOST_MEMORY_MS or setting('tool_retention_ms') - setting('lease_ms')
  redis.call('ZADD', leases_key(), whole(now + memory_ms), group .. ' ' .. client.instance)
  revise(group)
end
