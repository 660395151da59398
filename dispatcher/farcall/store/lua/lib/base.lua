-- The clock, the namespace's settings, and notifications. The loader spells out `setting('name')` in place.
--
-- What cjson encodes is our own strings and integers under 14 digits, which it keeps exactly.
-- Arguments, results and schemas are never decoded here: cjson would change them.
-- Redis keeps the writes of a script that fails midway, so every script does all its checks before it writes.
-- Uses: store/tenants

local clock = redis.call('TIME')
local now_us = clock[1] .. string.rep('0', 6 - #clock[2]) .. clock[2]
local now_text = string.sub(now_us, 1, -4)
local now = tonumber(now_text)

-- A timestamp for ordering within one script: each is a microsecond later than the last.
local last_us
local function next_us()
  last_us = last_us and last_us + 1 or tonumber(now_us)
  return string.format('%d', last_us)
end

local entered, decoded, settings, policy_stamp, hosts_revision = {}, {}

-- Switch to this partition. Only a script that batches enters more than one.
-- If the partition was flushed, or is in another format, the error makes the process reconnect and recover.
local function enter(prefix)
  PREFIX = prefix
  local stored = entered[prefix]
  if not stored then
    stored = redis.call('MGET', settings_key(), stamp_key('policy'), revision_key(HOSTS))
    local text = stored[1] or ''
    if not decoded[text] then
      if string.sub(text, 1, #FORMAT) ~= FORMAT then error({ err = 'FORMAT the stored format has changed' }) end
      decoded[text] = cjson.decode(string.sub(text, #FORMAT + 1))
    end
    entered[prefix] = stored
  end
  settings, policy_stamp, hosts_revision = decoded[stored[1]], stored[2] or '', stored[3] or ''
end
enter(PREFIX)

-- About how many commands this script has run. A loop over a session's calls stops once it has had its share of Redis.
local work = 0

local function has_worked_enough()
  return work > 500
end

local function words(text)
  return string.gmatch(text or '', '%S+')
end

local function has_word(text, word)
  return string.find(' ' .. (text or '') .. ' ', ' ' .. word .. ' ', 1, true) ~= nil
end

local function add_word(text, word)
  return (text and text ~= '') and (text .. ' ' .. word) or word
end

local function version_of(stamp)
  return tonumber(string.match(stamp or '', '^%d+')) or 0
end

-- Each process's notifications, as the fields and values of one stream entry. They are sent when the script ends.
local unsent = {}

-- NOMKSTREAM: a dead process's inbox has expired, and must not be created again.
local function send_notifications(process)
  redis.call('XADD', inbox_key(process), 'NOMKSTREAM', '*', unpack(unsent[process]))
  unsent[process] = nil
end

local function notify(process, kind, to, id, body)
  local notifications = unsent[process]
  if not notifications then
    notifications = {}
    unsent[process] = notifications
  end
  local last = #notifications + 2
  notifications[last - 1] = kind .. ' ' .. to .. ' ' .. id
  notifications[last] = body or ''
  if last >= 64 or #notifications[last] >= 4096 then send_notifications(process) end -- an entry stays small
end

-- Deduplicates resends: true only the first time that it sees this operation id in ten minutes.
local function first_time(operation)
  return redis.call('SET', once_key(operation), '', 'NX', 'PX', 600000) and true or false
end
