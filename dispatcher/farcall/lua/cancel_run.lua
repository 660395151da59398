-- Cancel a run, with its open calls. Safe to resend.
-- Returns: requested | unknown_run
-- Events: call_ended | cancel_requested
-- Uses: runs
local id, session, by = unpack(ARGV)

local run = load_run(id)
if not run or run.session ~= session then return 'unknown_run' end
cancel_run(run, by)
return 'requested'
