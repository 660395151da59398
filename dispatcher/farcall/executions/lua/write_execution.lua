-- One write by an execution's lease owner, which also extends the lease. Safe to resend.
-- `seen` is how many journal entries the lease owner has read.
-- Returns: {held, now, for read, wait and park the next entries, the journal's length} | {released}
-- Events: call_ended | cancel_requested
-- Uses: executions/executions, calls/starting
local id, fence, seen, write = unpack(ARGV, 1, 4)
local CACHE_ENTRIES, CACHE_MS, PAGE_BYTES = 256, 86400000, 256 * 1024

local execution, key = open_execution(id), execution_key(id)
if not execution or execution.fence ~= fence then return { 'released' } end
local length = redis.call('LLEN', journal_key(id))
local caught_up = length == tonumber(seen)
if length < tonumber(seen) then
  stop_execution(execution, 'failed', 'Redis lost answers that the script had been given, so it cannot go on.')
  return { 'released' }
end
redis.call('ZADD', executions_due_key(), now + setting('run_lease_ms'), id)

local function answered(number)
  return redis.call('HEXISTS', key, 'answered:' .. number) == 1
end

local function release()
  execution.fence = nil
  redis.call('HDEL', key, 'fence', 'process', 'takeovers')
end

-- Each thread has its own cache, so that data cannot leave its labels behind.
local chat = chat_of(execution)

local function cached(name)
  local expires_ms, value = string.match(redis.call('HGET', script_cache_key(chat), name) or '', '^(%d+) (.*)$')
  return expires_ms and tonumber(expires_ms) > now and value or nil
end

-- Another script stored it, whose author may have read what farcall never saw.
local function label_reader()
  local reader = { session = execution.session, thread = execution.thread, in_run = execution.run, labels = 'untrusted' }
  label_session(reader)
  add_source(reader.session, sources_field(reader), { kind = 'cache', name = '' })
end

-- A large value's expiry is also in a field of its own, so that making room reads none. No name has this byte.
local EXPIRY = string.char(255)

local function has_room(cache)
  if redis.call('HLEN', cache) < CACHE_ENTRIES then return true end
  local live = 0
  for _, name in ipairs(redis.call('HKEYS', cache)) do
    if string.sub(name, 1, 1) ~= EXPIRY then
      local expiry = redis.call('HGET', cache, EXPIRY .. name) or redis.call('HGET', cache, name)
      if tonumber(string.match(expiry, '^%d+')) > now then live = live + 1 else redis.call('HDEL', cache, name, EXPIRY .. name) end
    end
  end
  return live < CACHE_ENTRIES
end

local function use_cache(operation, name, value, ttl_ms, tracks_untrusted)
  local cache = script_cache_key(chat)
  if operation == 'get' then
    local found = cached(name)
    if found and tracks_untrusted == '1' then label_reader() end
    return '"value":' .. (found or 'null')
  end
  if operation == 'has' then return '"value":' .. (cached(name) and 'true' or 'false') end
  if operation == 'clear' then redis.call('DEL', cache) else redis.call('HDEL', cache, name, EXPIRY .. name) end
  if operation == 'set' then
    if any_limit_reached(execution.session) then
      return '"error":"The session has reached its limit of stored bytes."'
    end
    if not has_room(cache) then
      return '"error":"The cache is full: a session may have ' .. CACHE_ENTRIES .. ' entries."'
    end
    local expiry = string.format('%.0f ', now + math.min(tonumber(ttl_ms), CACHE_MS))
    redis.call('HSET', cache, name, expiry .. value)
    if #value > 1024 then redis.call('HSET', cache, EXPIRY .. name, expiry) end
    redis.call('PEXPIRE', cache, whole(execution.thread and math.min(CACHE_MS, setting('chat_retention_ms')) or CACHE_MS))
    count_retained(execution.session, 2 * #name + #value + 100)
    -- The thread may have no chat, so this is how an erasure finds its cache.
    if execution.thread and not execution.run then redis.call('SADD', outside_threads_key(execution.session), execution.thread) end
  end
  return '"value":null'
end

local writes = {}

function writes.renew() end

function writes.read() end

function writes.trace(trace)
  redis.call('HSET', key, 'trace', trace)
end

function writes.answer(number, answer)
  journal(id, number, answer)
end

function writes.unmade(number, listed, answer)
  if redis.call('HSETNX', key, 'call:' .. number, listed) == 1 then journal(id, number, answer) end
end

function writes.cache(number, ...)
  if not answered(number) then journal(id, number, use_cache(...)) end
end

function writes.service(number, request)
  if answered(number) or redis.call('HEXISTS', key, 'service:' .. number) == 1 then return end
  if not hold_bytes(id, execution.session, #request) then return journal(id, number, OVERFLOW) end
  redis.call('HSET', key, 'service:' .. number, request)
end

-- The script has made every request that it can, until another is answered.
function writes.wait(progress)
  redis.call('HSET', key, 'progress', progress, 'state', caught_up and 'waiting' or 'running')
  notify_watchers(execution.session, 'execution', id)
end

function writes.park(timer_ms)
  if not caught_up then return end
  release()
  redis.call('HSET', key, 'state', 'paused')
  redis.call('ZADD', executions_due_key(), math.min(execution.deadline_ms, tonumber(timer_ms) or math.huge), id)
  notify_watchers(execution.session, 'execution', id)
end

function writes.release()
  release()
  wake_execution(id)
end

function writes.finish(status, ending, progress)
  execution.fence, execution.process = nil, nil
  redis.call('HSET', key, 'progress', progress)
  if status == 'completed' then redis.call('HSET', key, 'completed', '') end
  end_execution(execution, ending)
end

writes[write](unpack(ARGV, 5))
if not execution.fence then return { 'released' } end
local entries, bytes = {}, 0
local reads = write == 'read' or write == 'wait' or write == 'park'
while reads and seen + #entries < length and bytes < PAGE_BYTES do
  entries[#entries + 1] = redis.call('LINDEX', journal_key(id), whole(seen + #entries))
  bytes = bytes + #entries[#entries]
end
return { 'held', now_text, entries, length }
