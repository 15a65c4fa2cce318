/**
 * The server's clock, and the grace after a failover. Its key holds `<least> <most>`: a lock waits
 * for its own ttl, kept between those two. The key expires when the most has passed.
 */
export const clock = `
local function whole(number) return string.format('%d', number) end

local function millis() return math.floor(micros() / 1000) end

local graceKey, grace = KEYS[count + 2], nil
local function graceLeft(ttl)
  if grace == nil then grace = not calm and call('GET', graceKey) end
  if not grace then return 0 end
  local least, most = string.match(grace, '^(%d+) (%d+)')
  local passed = most - call('PTTL', graceKey)
  -- A clock that was set back must not stretch the grace.
  if passed < 0 then return 0 end
  return math.max(tonumber(least), math.min(tonumber(ttl), tonumber(most))) - passed
end
`;
