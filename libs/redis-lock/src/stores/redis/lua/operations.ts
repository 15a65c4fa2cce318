/** What a batch can ask for. Each is idempotent by owner, since a request may be sent twice. */
export const operations = `
-- Amount: 0 to try once, 1 to queue, or the ticket to queue with.
-- Reply: the token, or { 'busy' or 'grace', milliseconds left of that, ticket }.
function operations.acquire(lock, queue, owner, request)
  local mode = request.mode
  local othersFirst = serve(lock, queue, owner)
  local owned = mode == 'read' and tokenOf(lock, owner, mode)
  if not owned then
    local token = not othersFirst and graceLeft(request.ttl) <= 0
      and take(lock, owner, mode, request.ttl)
    if token then return token end
    owned = mode == 'write' and tokenOf(lock, owner, mode)
  end
  if owned then
    prolong(lock, owner, mode, tonumber(request.ttl))
    return owned
  end
  local ticket = request.amount > 0 and enqueue(queue, owner, request) or 0
  local left = call('PTTL', lock)
  local grace = left == -2 and graceLeft(request.ttl) or 0
  if grace > 0 then return { 'grace', grace, ticket } end
  return { 'busy', left, ticket }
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
  else
    drop(lock, owner, request.mode)
  end
  -- The release stands even if serving fails, as it can at maxmemory.
  pcall(serve, lock, queue)
  return owned and 1 or 0
end

-- Owner: the grace's bounds and the server's reign as primary, which gets one grace however many
-- clients ask for it. Amount: how much of the grace is left.
function operations.startGrace(reignKey, _, reign, request)
  if call('SET', reignKey, reign, 'GET') == reign then return 0 end
  call('SET', graceKey, reign, 'PX', request.amount)
  calm = false
  return 1
end

-- For Redlock. Amount: the token that a majority settled on, which later ones here must exceed.
-- Reply: 1 if the owner holds the key, else 0.
function operations.fence(lock, _, owner, request)
  spendTokens(lock, math.max(request.amount, (peekToken(lock))), RANGE)
  if not tokenOf(lock, owner, 'write') then return 0 end
  call('SET', lock, string.format(DIGITS, request.amount) .. ' ' .. owner, 'KEEPTTL')
  return 1
end

-- For Redlock. Amount: a ticket. An owner with too few grants yields this one to an older ticket.
function operations.standAside(lock, queue, owner, request)
  local older = call('ZCOUNT', queue, '(0', whole(request.amount))
  if older == 0 or not tokenOf(lock, owner, 'write') then return 0 end
  drop(lock, owner, 'write')
  enqueue(queue, owner, request)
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
    if present[string.match(place, '^%a+ %d+ ([^.]*)')] then places[#places + 1] = place end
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
      if holder[3] >= 0 then notify(holder[1], 'revoke 0 0') end
      evicted = evicted + 1
    end
  end
  pcall(serve, lock, queue)
  return evicted
end
`;
