-- Cancel a run, with its open calls. Safe to resend.
-- Returns: requested | withdrew_approval | unknown_run
-- Events: call_ended | cancel_requested
-- Uses: runs/runs
local id, session, by = unpack(ARGV)

local run = load_run(id)
if not run or run.session ~= session then return 'unknown_run' end
cancel_run(run, by)
if redis.call('HEXISTS', run_key(id), 'stopped_by') == 1 then return 'withdrew_approval' end -- or will, in a sweep
for _, kept in ipairs(redis.call('HVALS', step_key(id))) do
  -- A script's account does not say which of its calls had asked a person.
  if string.find(kept, '"asked":true', 1, true) or string.sub(kept, 1, 10) == '{"ending":' then return 'withdrew_approval' end
end
return 'requested'
