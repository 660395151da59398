-- A thread's messages, and the one that its run is writing. `calls/lua/lib/chat.lua` has their parts.
-- A turn is a user's message and all that answers it. Turns are numbered within their thread.
-- Uses: calls/chat

local function keys_of_chat(chat)
  return {
    feed_key(chat), messages_key(chat), history_key(chat), thread_key(chat), parts_key(chat), files_key(chat),
    turns_key(chat), effects_key(chat), late_results_key(chat),
  }
end

local function retain_while(runs, keys)
  local open = redis.call('EXISTS', runs) == 1
  for _, key in ipairs(keys) do
    if open then redis.call('PERSIST', key) else redis.call('PEXPIRE', key, whole(setting('chat_retention_ms'))) end
  end
end

-- A thread stays while a run is open, and for `chat_retention` after the last.
local function retain_chat(owner)
  local chat = chat_of(owner)
  retain_while(runs_key(chat), keys_of_chat(chat))
  retain_while(session_runs_key(owner.session), { threads_key(owner.session) })
end

local function part_ids(chat, message_id)
  local ids = {}
  for id in words(redis.call('HGET', parts_key(chat), 'm:' .. message_id)) do ids[#ids + 1] = id end
  return ids
end

-- Add a message's parts to its JSON. The text part is left empty, since `text` has its words.
-- `unsaved` is the reasoning that the model is still writing.
local function with_parts(chat, message_id, json, unsaved)
  local parts = {}
  for _, id in ipairs(part_ids(chat, message_id)) do
    parts[#parts + 1] = id == 'text' and '{"type":"text"}' or unsaved and unsaved.id == id and cjson.encode(unsaved)
      or redis.call('HGET', parts_key(chat), 'p:' .. id) or nil
  end
  return string.sub(json, 1, -2) .. ',"parts":[' .. table.concat(parts, ',') .. ']}'
end

local function id_of_entry(entry)
  return entry[2][4] or cjson.decode(entry[2][2]).id
end

-- {entry, role, agent, user, loss}, or nothing. `loss` names the partition's last loss of writes before the message.
local function find_message(chat, id)
  local text = redis.call('HGET', parts_key(chat), 'e:' .. id)
  return text and cjson.decode(text)
end

-- `kept` has the ids of the files that stay.
local function remove_message(chat, id, kept)
  local found, fields = find_message(chat, id), { 'm:' .. id, 'e:' .. id }
  for _, part_id in ipairs(part_ids(chat, id)) do
    fields[#fields + 1] = 'p:' .. part_id
    if string.sub(part_id, 1, 2) == 'f_' and not kept[part_id] then redis.call('HDEL', files_key(chat), part_id) end
  end
  redis.call('HDEL', parts_key(chat), unpack(fields))
  redis.call('ZREM', turns_key(chat), id)
  if found then redis.call('XDEL', messages_key(chat), found.entry) end
end

local function add_message(run, id, role, text, partial)
  local chat, kept = chat_of(run), 1000
  if redis.call('XLEN', messages_key(chat)) >= kept then
    remove_message(chat, id_of_entry(redis.call('XRANGE', messages_key(chat), '-', '+', 'COUNT', 1)[1]), {})
  end
  local json = cjson.encode({ id = id, role = role, text = text, run_id = run.id, at_ms = now, partial = partial })
  local entry = redis.call('XADD', messages_key(chat), 'MAXLEN', kept, '*', 'm', json, 'id', id)
  local loss = role == 'user' and redis.call('HGET', upkeep_key(), 'loss') or nil
  local about = { entry = entry, role = role, agent = run.agent, user = role == 'user' and run.user or nil, loss = loss }
  redis.call('HSET', parts_key(chat), 'e:' .. id, cjson.encode(about))
  if run.turn then redis.call('ZADD', turns_key(chat), run.turn, id) end
  redis.call('HSET', run_key(run.id), 'last_message', id)
  redis.call('ZADD', threads_key(run.session), next_us(), run.thread or '')
  json = with_parts(chat, id, json)
  count_retained(run.session, #json + 2 * #text + 1500) -- in the feed, the messages and the history
  announce(run, '{"type":"message","message":' .. json .. '}', true)
end

-- The history is what the model is told. `Entry` in `runs/history.py` lists the kinds of entry.
local function add_history(run, kind, body)
  local chat = chat_of(run)
  redis.call('RPUSH', history_key(chat), kind .. (run.turn and ':' .. run.turn or '') .. ' ' .. body)
end

-- What the model has streamed in its present request: the draft's id, its text, and a reasoning part.
local function read_draft(run)
  local id, reasoning_id = unpack(redis.call('HMGET', run_key(run.id), 'draft', 'reasoning'))
  local text, thought = unpack(redis.call('MGET', draft_key(run.id), reasoning_key(run.id)))
  return id, text, thought and { type = 'reasoning', id = reasoning_id, text = thought, run_id = run.id, message_id = id }
end

-- The draft as readers get it, or nothing.
local function shown_draft(run)
  local id, text, reasoning = read_draft(run)
  return id and with_parts(chat_of(run), id, cjson.encode({ run_id = run.id, message_id = id, text = text or '' }), reasoning)
end

local function clear_stream(run)
  redis.call('DEL', draft_key(run.id), reasoning_key(run.id))
  redis.call('HDEL', run_key(run.id), 'reasoning')
end

-- The model's response is over. The draft becomes a message if it has text, or if it is the run's `last`.
-- Returns the message's id and text, if so.
local function publish_draft(run, last, partial)
  local id, text, reasoning = read_draft(run)
  clear_stream(run)
  if reasoning then save_part(run, 'p:' .. reasoning.id, reasoning) end
  if not (id and (text or last)) then return nil end
  redis.call('HDEL', run_key(run.id), 'draft')
  add_message(run, id, 'assistant', text or '', partial)
  return id, text
end

-- Take back what a failed request streamed. The parts of earlier steps move to a new draft.
local function discard_draft(run)
  local id, text, reasoning = read_draft(run)
  if not (text or reasoning) then return end
  local chat = chat_of(run)
  local ids = part_ids(chat, id)
  clear_stream(run)
  redis.call('HDEL', run_key(run.id), 'draft')
  redis.call('HDEL', parts_key(chat), 'm:' .. id)
  announce(run, cjson.encode({ type = 'discard', run_id = run.id, message_id = id }))
  for _, part_id in ipairs(ids) do
    local part = load_part(chat, 'p:' .. part_id)
    if part then
      part.message_id = draft_of(run.id)
      list_part(chat, part.message_id, part_id)
      show_part(run, part)
    end
  end
end

-- Mark the run's last message, which is the user's if the agent said nothing.
local function mark_stop(run, state, reason, message)
  local chat, message_id = chat_of(run), redis.call('HGET', run_key(run.id), 'last_message')
  if not (message_id and find_message(chat, message_id)) then return end
  local id = 's' .. string.sub(run.id, 2)
  list_part(chat, message_id, id)
  show_part(run, {
    type = 'stop', id = id, run_id = run.id, message_id = message_id, state = state, reason = reason, message = message,
  })
end
