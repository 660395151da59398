-- A document is the policy or a user's consents. Every partition has a copy, so that a claim can check it.
-- Its stamp is its version, a colon, and a random text that no other write has.

local function write_document(name, stamp, body, lifetime_ms)
  redis.call('MSET', stamp_key(name), stamp, document_key(name), body)
  if lifetime_ms ~= '' then
    redis.call('PEXPIRE', stamp_key(name), lifetime_ms)
    redis.call('PEXPIRE', document_key(name), lifetime_ms)
  end
end
