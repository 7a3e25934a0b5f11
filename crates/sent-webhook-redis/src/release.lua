-- KEYS: as in claim.lua. ARGV: the claim's value, and how long to keep the note, if one is wanted.
for index = 1, 2 do
  if redis.call('GET', KEYS[index]) == ARGV[1] then redis.call('DEL', KEYS[index]) end
end
if ARGV[2] then redis.call('SET', KEYS[3], '', 'PX', ARGV[2]) end
return 0
