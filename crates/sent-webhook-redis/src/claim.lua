-- KEYS: the claim's two keys, and its note of having been given up. ARGV: its value, and the lease.
local held = redis.call('EXISTS', KEYS[3]) == 1
for _, value in ipairs(redis.call('MGET', KEYS[1], KEYS[2])) do
  if value and value:sub(1, 5) == 'done:' then return 2 end
  if value and value ~= ARGV[1] then held = true end
end
if held then return 1 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[2])
return 0
