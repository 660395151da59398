-- Ending calls at their deadlines, and repeating notifications that may have been lost.
-- Uses: maintenance/due, calls/starting

local function sweep_open_calls()
  each_due(due_key(), function(id)
    local call = load_call(id)
    if not call or not is_open(call) then
      redis.call('ZREM', due_key(), id)
    elseif ended_meanwhile(call) then
      return
    elseif is_unplaced(call) then
      route(call)
    elseif call.instance then
      recheck_running(call)
    else
      redis.call('ZADD', due_key(), whole(call.deadline_ms), id) -- it waits for a person
    end
  end)
end
