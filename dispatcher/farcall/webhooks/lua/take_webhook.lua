-- Lease the next delivery that is due. With `may_retry` empty, only one that was never tried.
-- Those go first, by priority. Within one, tenants take turns, and so do the sessions of each.
-- Safe to resend: one whose reply is lost is due again when its lease ends.
-- Returns: {taken, ms until the next is due or -1, the delivery, when its lease ends, its failures, 1 if it was taken
--          before, its event} | {lost, ms} | {none, ms}
-- Uses: webhooks/deliveries
local lease_ms, may_retry = unpack(ARGV)

-- The first new delivery whose name is `prefix`, and then `from` or something later. '!' sorts just after a space.
local function first_new(prefix, from)
  return redis.call('ZRANGEBYLEX', webhook_new_key(), '[' .. prefix .. from, '(' .. string.sub(prefix, 1, -2) .. '!', 'LIMIT', 0, 1)[1]
end

-- Of the words that follow `prefix` in a name, take the one after that which had the last turn. Returns the longer prefix.
local function take_turn(prefix)
  local last = redis.call('HGET', webhook_turns_key(), prefix) or ''
  local word = string.match(first_new(prefix, last .. '!') or first_new(prefix, ''), '%S+', #prefix + 1)
  redis.call('HSET', webhook_turns_key(), prefix, word)
  return prefix .. word .. ' '
end

local new = redis.call('ZRANGE', webhook_new_key(), 0, 0)[1]
local name = new and first_new(take_turn(take_turn(string.match(new, '^%S+ '))), '')
  or may_retry ~= '' and redis.call('ZRANGEBYSCORE', webhook_due_key(), '-inf', now_text, 'LIMIT', 0, 1)[1]
if not name then return { 'none', next_due_in() } end
if new then leave_new(name) end
keep(webhook_turns_key())

local id = string.match(name, '(%S+) %S+$')
local entry = redis.call('XRANGE', events_key(), id, id)[1]
if not entry then
  remove_delivery(name, 'lost')
  return { 'lost', next_due_in() }
end
local until_ms = whole(now + lease_ms)
redis.call('ZADD', webhook_due_key(), until_ms, name)
keep(webhook_due_key())
local failures = tonumber(redis.call('HGET', webhook_failures_key(), name)) or 0
return { 'taken', next_due_in(), name, until_ms, failures, new and 0 or 1, entry[2] }
