import { MAX_TURNS } from '../../../core/lease.js';
import { TOKEN_DIGITS } from '../protocol.js';

/**
 * The server's clock, and the state hash: `token` is the highest reserved so far, and `graceFrom`
 * to `graceUntil` is when the server named in `graceFor` grants nothing.
 */
export const tokens = `
local call, state = redis.call, KEYS[1]
local RANGE = ${MAX_TURNS}

-- Lua's own conversion keeps only 14 digits.
local function digits(number) return string.format('%0${TOKEN_DIGITS}.0f', number) end
local function whole(number) return string.format('%.0f', number) end

local cachedMicros
local function micros()
  if not cachedMicros then
    local time = call('TIME')
    cachedMicros = time[1] * 1000000 + time[2]
  end
  return cachedMicros
end
local function millis() return math.floor(micros() / 1000) end

local function startGrace(server, length)
  if call('HGET', state, 'graceFor') == server then return end
  local from = millis()
  call('HSET', state, 'graceFor', server, 'graceFrom', whole(from), 'graceUntil', whole(from + length))
end

-- Tokens grow per key, so a whole batch shares one range and the count keeps up with the clock.
local firstToken, firstDigits, reserved, graceLeft
local nextTokens = {}

local function reserve(token)
  call('HSET', state, 'token', whole(token))
  reserved = token
end

local function grantsOpen()
  if not reserved then
    local stored = call('HMGET', state, 'token', 'graceFrom', 'graceUntil')
    graceLeft = stored[2] and tonumber(stored[2]) <= millis() and stored[3] - millis() or 0
    firstToken = math.max((stored[1] or 0) + 1, micros())
    firstDigits = digits(firstToken)
    reserve(firstToken + RANGE - 1)
  end
  return graceLeft <= 0
end

local function peekToken(lock)
  local token = nextTokens[lock]
  if token then return token, digits(token) end
  return firstToken, firstDigits
end

local function spendTokens(lock, token, count)
  nextTokens[lock] = token + count
  if token + count - 1 > reserved then reserve(token + count - 1) end
end
`;
