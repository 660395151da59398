-- A process's sign of life, in one partition of each shard. It also elects the shard's sweeper. Safe to resend.
-- Sweeps are safe to run twice, so a sweeper that has lost its lease unawares does no harm.
-- Returns: {now, the newest write's time, gateway timeout, durability, policy stamp, key retention, chat retention},
--          and for the sweeper also
--          {when the last outage ended, event retention, the live processes that hold clients or false if unknown}
-- Uses: store/base
local process, holds_clients = unpack(ARGV)
local LEASE_MS, OUTAGE_MS = 1250, 2000

local sweeper, swept_ms, outage_ms, reached_ms =
  unpack(redis.call('HMGET', upkeep_key(), 'sweeper', 'swept_ms', 'outage_ms', 'reached_ms'))
local idle_ms, timeout_ms = now - (tonumber(swept_ms) or 0), setting('gateway_timeout_ms')
local sweeps = sweeper == process or idle_ms > LEASE_MS or idle_ms < 0
outage_ms, reached_ms = tonumber(outage_ms) or 0, tonumber(reached_ms) or 0
-- At maxmemory, Redis checks only the first write, and allows a DEL.
if sweeps or holds_clients ~= '' then redis.call('DEL', PREFIX) end

if sweeps then
  -- If no process has been heard for a while, none could renew anything either: all get their full time again.
  if idle_ms > OUTAGE_MS and redis.call('ZCOUNT', heartbeats_key(), whole(now - OUTAGE_MS), '+inf') == 0 then
    outage_ms = now
  end
  -- It never goes back, so that a clock that is set back does not look like a loss of writes.
  reached_ms = math.max(reached_ms, now)
  redis.call('HSET', upkeep_key(), 'sweeper', process, 'swept_ms', now_text,
    'outage_ms', whole(math.min(outage_ms, now)), 'reached_ms', whole(reached_ms))
end
if holds_clients ~= '' then redis.call('ZADD', heartbeats_key(), now_text, process) end

local reply = { now, reached_ms, timeout_ms, setting('durability'), policy_stamp,
  setting('key_retention_ms'), setting('chat_retention_ms') }
if not sweeps then return reply end
local live = false
if now >= outage_ms + timeout_ms then
  redis.call('ZREMRANGEBYSCORE', heartbeats_key(), '-inf', whole(now - timeout_ms))
  live = redis.call('ZRANGE', heartbeats_key(), 0, -1)
end
reply[8] = { outage_ms, setting('event_retention_ms'), live }
return reply
