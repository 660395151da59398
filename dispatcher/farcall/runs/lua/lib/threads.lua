-- Taking back a thread's later turns, and removing a thread.
-- Uses: runs/runs, calls/thread_grants

-- The open runs from this turn on, last first.
local function runs_from(chat, turn)
  local ids, runs = redis.call('LRANGE', runs_key(chat), 0, -1), {}
  for i = #ids, 1, -1 do
    local run = load_run(ids[i])
    if run and (tonumber(run.turn) or 0) >= turn then runs[#runs + 1] = run end
  end
  return runs
end

-- End them now, without waiting for the calls that have started.
local function stop_runs_from(chat, turn, by)
  for _, run in ipairs(runs_from(chat, turn)) do
    end_lease(run)
    cancel_calls(run, by)
    finish_run(run, 'cancelled', 'cancelled', '')
  end
end

-- The user's message that began the turn of the message `id`, or with no id the last turn.
local function find_turn(chat, id)
  local key = turns_key(chat)
  local turn = id and redis.call('ZSCORE', key, id) or not id and redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]
  for _, each in ipairs(turn and redis.call('ZRANGEBYSCORE', key, turn, turn) or {}) do
    local found = find_message(chat, each)
    if found.role == 'user' then
      found.id, found.turn, found.files = each, tonumber(turn), {}
      found.text = cjson.decode(redis.call('XRANGE', messages_key(chat), found.entry, found.entry)[1][2][2]).text
      for _, part_id in ipairs(part_ids(chat, each)) do
        if string.sub(part_id, 1, 2) == 'f_' then table.insert(found.files, load_part(chat, 'p:' .. part_id)) end
      end
      return found
    end
  end
end

-- Remove that turn and the later ones from the messages and the history. Their effects and labels stay on record.
-- `files` are the parts whose files stay.
local function take_back(owner, first, files, by)
  local chat, kept = chat_of(owner), {}
  stop_runs_from(chat, first.turn, by)
  for _, file in ipairs(files) do kept[file.id] = true end
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', turns_key(chat), first.turn, '+inf')) do remove_message(chat, id, kept) end
  while true do
    local entry = redis.call('LINDEX', history_key(chat), -1) or ''
    local kind, turn, body = string.match(entry, '^([%a_]+):(%d+) ()')
    if not turn or tonumber(turn) < first.turn then break end
    redis.call('LTRIM', history_key(chat), 0, -2)
    -- It may be about a call of an earlier turn, so the model is told again.
    if kind == 'late' then redis.call('LPUSH', late_results_key(chat), string.sub(entry, body)) end
  end
  if (redis.call('HGET', upkeep_key(), 'loss') or nil) ~= first.loss then list_unknown_effects(owner, first.turn) end
  redis.call('XTRIM', feed_key(chat), 'MAXLEN', 0) -- so that every reader gets a snapshot
end

-- The default thread's labels and cache are also those of calls and scripts outside the chat, so they stay.
-- So do the labels of a thread that got one outside its runs: that caller may still have the conversation.
local function remove_thread(owner, by)
  local chat = chat_of(owner)
  stop_runs_from(chat, 0, by)
  redis.call('DEL', unpack(keys_of_chat(chat)))
  redis.call('ZREM', threads_key(owner.session), owner.thread or '')
  remove_thread_grants(owner.session, owner.thread or '')
  if owner.thread then
    redis.call('DEL', script_cache_key(chat))
    if redis.call('SISMEMBER', outside_threads_key(owner.session), owner.thread) == 0 then
      redis.call('HDEL', thread_labels_key(owner.session), owner.thread)
    end
    redis.call('HDEL', sources_key(owner.session), '#' .. owner.thread)
  end
  notify_session(owner.session, 'chat', 'listed', owner.thread)
  work = work + 20
end

-- Repeat a deletion, in case Redis has lost it. A thread of that name that began since then stays.
local function remove_thread_again(owner, deleted_ms, by)
  local chat = chat_of(owner)
  local created_ms = tonumber(redis.call('HGET', thread_key(chat), 'created_ms'))
  if not created_ms or created_ms >= tonumber(deleted_ms) then return false end
  remove_thread(owner, by)
  return true
end
