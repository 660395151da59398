-- Take the lease on a run that was woken, or whose lease has expired. Safe to resend.
-- `alive` is this worker's token if it is still working on the run, so that a slow worker does not take over from
-- itself.
-- Returns: {taken, run, context, step's fields, the history's length, lease, the effects of what it replaces} | {not_due}
-- Uses: runs/leases
local id, token, process, alive = unpack(ARGV)
local MOST_TAKEOVERS = 5

-- The calls that may have had an effect in the turns that the run replaces. `*` stands for any that are not on record.
local function earlier_effects(run, chat)
  local effects, turn = {}, tonumber(run.turn)
  if (tonumber(redis.call('HGET', thread_key(chat), 'forgotten')) or 0) >= turn then effects[1] = '*' end
  for _, entry in ipairs(redis.call('LRANGE', effects_key(chat), 0, -1)) do
    local its_turn, its_run, its_id = string.match(entry, '^(%d+) (%S+) (%S+)$')
    if tonumber(its_turn) >= turn and its_run ~= id then
      effects[#effects + 1] = redis.call('HGET', parts_key(chat), 'x:' .. its_id) or '*'
    end
  end
  return effects
end

local run = load_run(id)
if not run then return { 'not_due' } end
local chat = chat_of(run)
if run.token ~= token then
  if not redis.call('ZSCORE', wakeups_of(run), id) then return { 'not_due' } end
  if run.token then
    if run.token == alive or now < tonumber(run.lease_ms) then return { 'not_due' } end
    end_lease(run)
    -- A step that kills every worker that tries it must not be retried for ever.
    if redis.call('HINCRBY', run_key(id), 'takeovers', 1) > MOST_TAKEOVERS then
      finish_run(run, 'failed', 'worker_lost', 'Every worker that took this step was lost.')
      return { 'not_due' }
    end
  end
  redis.call('HSET', run_key(id), 'process', process, 'writes', 0, 'begun', '1')
  set_fence(id, token, run.step)
  extend_lease(run)
  discard_draft(run)
  if not run.begun then
    local text, files = unpack(redis.call('HMGET', run_input_key(id), 'text', 'files'))
    add_history(run, 'user', text)
    if files then add_history(run, 'files', files) end
  end
  move_run(run, 'running')
end
return {
  'taken', cjson.encode(run), redis.call('HGET', run_input_key(id), 'context'), redis.call('HGETALL', step_key(id)),
  redis.call('LLEN', history_key(chat)), setting('run_lease_ms'), run.replaces and earlier_effects(run, chat) or {},
}
