-- KEYS: a key that nothing else uses. It runs each command that the other scripts do.
redis.call('SET', KEYS[1], '', 'PX', 1000)
redis.call('EXISTS', KEYS[1])
redis.call('GET', KEYS[1])
redis.call('MGET', KEYS[1])
redis.call('DEL', KEYS[1])
return 0
