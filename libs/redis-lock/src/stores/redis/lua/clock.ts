/**
 * The server's clock, and the grace after a failover. Its key holds `<least> <most>`: a lock waits
 * for its own ttl, kept between those two. The key expires when the most has passed.
 */
export const clock = `
local function whole(number) return string.format('%d', number) end

local cachedMicros
local function micros()
  if not cachedMicros then
    local time = call('TIME')
    cachedMicros = time[1] * 1000000 + time[2]
  end
  return cachedMicros
end
local function millis() return math.floor(micros() / 1000) end

local graceKey = KEYS[count + 2]
local function graceLeft(ttl)
  local grace = not calm and call('GET', graceKey)
  if not grace then return 0 end
  local least, most = string.match(grace, '^(%d+) (%d+)')
  local passed = most - call('PTTL', graceKey)
  -- A clock that was set back must not stretch the grace.
  if passed < 0 then return 0 end
  return math.max(tonumber(least), math.min(tonumber(ttl), tonumber(most))) - passed
end
`;
