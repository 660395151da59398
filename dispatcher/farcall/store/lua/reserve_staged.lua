-- Make a list with one empty element, for `LSET` to fill, so that it never exists without an expiry. Safe to resend.
local name, lifetime_ms = unpack(ARGV)

redis.call('RPUSH', staged_list_key(name), '')
redis.call('LTRIM', staged_list_key(name), 0, 0)
redis.call('PEXPIRE', staged_list_key(name), lifetime_ms)
