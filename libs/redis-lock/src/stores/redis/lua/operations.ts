import { digitsOf } from './writers.js';

/** What a batch can ask for. Each is idempotent by owner, since a request may be sent twice. */
export const operations = `
-- Amount: 0 to try once, 1 to queue, or the ticket to queue with.
-- Reply: the token, or { 'busy' or 'grace', milliseconds left of that }.
function operations.acquire(lock, queue, owner, request)
  local mode = request.mode
  local owned = tokenOf(lock, owner, mode)
  -- While another writer has the key, there is nobody to serve.
  if not owned and (mode == 'read' or owned == nil) then
    local othersFirst = serve(lock, queue, owner)
    owned = tokenOf(lock, owner, mode)
    local token = not owned and not othersFirst and graceLeft(request.ttl) <= 0
      and take(lock, owner, mode, request.ttl)
    if token then return token end
  end
  if owned then
    prolong(lock, owner, mode, tonumber(request.ttl))
    return owned
  end
  if request.amount > 0 then enqueue(queue, owner, request) end
  local left = call('PTTL', lock)
  if left == -2 and graceLeft(request.ttl) > 0 then return { 'grace', graceLeft(request.ttl) } end
  return { 'busy', left }
end

-- Amount: the least that the lease must last. Reply: 1 if the owner holds the key, else 0.
function operations.renew(lock, _, owner, request)
  if not tokenOf(lock, owner, request.mode) then return 0 end
  prolong(lock, owner, request.mode, request.amount)
  return 1
end

-- Amount: how long the key stays taken. Reply: 1 if the owner held the key, else 0.
function operations.release(lock, queue, owner, request)
  local owned = tokenOf(lock, owner, request.mode)
  if not owned then
    call('ZREM', queue, placeOf(owner, request))
  elseif request.amount > 0 then
    setLease(lock, owner, request.mode, request.amount)
    -- The next waiter asks again, and so learns when the key will now be free.
    local head = firstPlace(queue)
    if head then notify(select(3, readPlace(head)), 'wake') end
  else
    drop(lock, owner, request.mode)
  end
  -- The release stands even if serving fails, as it can at maxmemory.
  pcall(serve, lock, queue)
  return owned and 1 or 0
end

-- Owner: the server's reign as primary, then the client's '<least> <most>' of grace. A reign gets
-- each grace once, however many clients ask for it. Amount: how much of the most is left.
function operations.startGrace(reignKey, _, wish, request)
  local reign, least, most = string.match(wish, '^(.*) (%d+) (%d+)$')
  local granted, bounds = call('GET', reignKey) or '', ',' .. least .. ' ' .. most .. ','
  if string.sub(granted, 1, #reign) ~= reign then granted = reign end
  if string.find(granted, bounds, 1, true) then return 0 end
  local otherLeast, otherMost = string.match(call('GET', graceKey) or '0 0', '(%d+) (%d+)')
  local longest = math.max(most, otherMost)
  local length = request.amount + longest - most
  call('SET', graceKey, math.max(least, otherLeast) .. ' ' .. longest, 'PX', length)
  call('SET', reignKey, granted .. bounds)
  calm, grace = false, nil
  return 1
end

-- For Redlock. Amount: the token that a majority settled on, which later ones here must exceed.
-- It must differ from this node's own, so that a late standAside no longer matches.
-- Reply: 1 if the owner holds the key, else 0.
function operations.fence(lock, _, owner, request)
  spendTokens(lock, math.max(request.amount, (peekToken(lock))), RANGE)
  local token = tokenOf(lock, owner, 'write')
  if not token or token == request.amount then return 0 end
  call('SET', lock, ${digitsOf('request.amount')} .. ' ' .. owner, 'KEEPTTL')
  return 1
end

-- For Redlock: gives back a grant that is part of no majority. Owner: '<its token> <owner>'.
-- Amount: 0, or a ticket, with which the owner yields only to an older one and queues again.
function operations.standAside(lock, queue, grant, request)
  local token, owner = string.match(grant, '^(%d+) (.*)$')
  if tokenOf(lock, owner, 'write') ~= tonumber(token) then return 0 end
  if request.amount > 0 then
    if call('ZCOUNT', queue, '(0', whole(request.amount)) == 0 then return 0 end
    enqueue(queue, owner, request)
  end
  drop(lock, owner, 'write')
  serve(lock, queue)
  return 1
end

-- Reply: { the time in microseconds, the holders, the places of the waiters that are present }.
function operations.inspect(lock, queue)
  local present, places = {}, {}
  for _, client in ipairs(call('ZRANGEBYSCORE', queue, '-inf', whole(-millis()))) do
    present[client] = true
  end
  for _, place in ipairs(call('ZRANGEBYSCORE', queue, '(0', '+inf')) do
    if present[clientOf(select(3, readPlace(place)))] then places[#places + 1] = place end
  end
  return { micros(), holdersOf(lock), places }
end

function operations.exists(lock) return call('EXISTS', lock) end

-- Amount: the token of the holder to evict, or -1 for all. Reply: how many were evicted.
function operations.evict(lock, queue, _, request)
  local evicted = 0
  for _, holder in ipairs(holdersOf(lock)) do
    if request.amount == -1 or request.amount == holder[3] then
      drop(lock, holder[1], holder[2])
      if holder[3] >= 0 then notify(holder[1], 'revoke') end
      evicted = evicted + 1
    end
  end
  pcall(serve, lock, queue)
  return evicted
end
`;
