/** The server's clock, and the grace: a key that holds its own length, and expires with it. */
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

local graceKey, graceLeft = KEYS[count + 2], calm and 0
local function grantsOpen()
  if not graceLeft then
    graceLeft = call('PTTL', graceKey)
    -- A clock that was set back must not stretch the grace.
    if graceLeft > 0 and graceLeft > tonumber(call('GET', graceKey)) then graceLeft = 0 end
  end
  return graceLeft <= 0
end
`;
