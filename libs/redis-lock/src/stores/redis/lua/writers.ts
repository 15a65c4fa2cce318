import { MAX_TURNS } from '../../../core/lease.js';
import { TOKEN_DIGITS } from '../protocol.js';

/**
 * Tokens and the writer's key, which is all that an uncontended lock needs. The token key holds
 * the start of the last range that was reserved. A writer's key is the string `<token> <owner>`.
 */
export const writers = `
local call, RANGE = redis.call, ${MAX_TURNS}

-- Lua's own conversion keeps only 14 digits.
local DIGITS = '%0${TOKEN_DIGITS}d'

-- Tokens grow per key, so a whole batch shares one range and the count keeps up with the clock.
local firstToken, firstDigits, lastRange
local nextTokens = {}

local function reserve(range)
  call('SET', KEYS[1], string.format(DIGITS, range))
  lastRange = range
end

local function peekToken(lock)
  if nextTokens[lock] then return nextTokens[lock], string.format(DIGITS, nextTokens[lock]) end
  if firstToken then return firstToken, firstDigits end
  local time = call('TIME')
  local token = time[1] * 1000000 + time[2]
  firstDigits = string.format(DIGITS, token)
  local least = (call('SET', KEYS[1], firstDigits, 'GET') or 0) + RANGE
  if least > token then
    token, firstDigits = least, string.format(DIGITS, least)
    reserve(token)
  end
  firstToken, lastRange = token, token
  return token, firstDigits
end

local function spendTokens(lock, token, count)
  nextTokens[lock] = token + count
  if token + count > lastRange + RANGE then reserve(token + count - RANGE) end
end

-- Gives the new holder's token, or nothing when the key is taken.
local function takeForWriter(lock, owner, length)
  local token, digits = peekToken(lock)
  if not call('SET', lock, digits .. ' ' .. owner, 'NX', 'PX', length) then return end
  spendTokens(lock, token, RANGE)
  return token
end

-- The key's value, if the owner holds it for writing.
local function writersValue(lock, owner)
  local value = redis.pcall('GET', lock)
  return type(value) == 'string' and string.sub(value, ${TOKEN_DIGITS + 2}) == owner and value
end
`;
