-- KEYS: a completed key, and the one that was completed with it.
for _, key in ipairs(KEYS) do
  local value = redis.call('GET', key)
  if value and value:sub(1, 5) == 'done:' then redis.call('DEL', key) end
end
return 0
