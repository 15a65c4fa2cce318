import { createHash } from 'node:crypto';
import { holders } from './holders.js';
import { operations } from './operations.js';
import { queue } from './queue.js';
import { tokens } from './tokens.js';

/**
 * KEYS: the state hash, each operation's lock, then each operation's queue.
 * ARGV: the server's identity, the grace that it should observe, then each request and owner.
 * Reply: one item per operation. One that fails gives its error as a string, and fails alone.
 */
const batch = `
if ARGV[2] ~= '0' then pcall(startGrace, ARGV[1], tonumber(ARGV[2])) end

local count, requests, replies = (#KEYS - 1) / 2, {}, {}
for i = 1, count do
  local text = ARGV[2 * i + 1]
  local request = requests[text]
  if not request then
    local name, mode, ttl, amount = string.match(text, '^(%a+) (%a+) (%d+) (.+)$')
    request = { run = operations[name], mode = mode, ttl = ttl, amount = tonumber(amount) }
    requests[text] = request
  end
  local ok, reply = pcall(request.run, KEYS[1 + i], KEYS[1 + count + i], ARGV[2 * i + 2], request)
  if ok then replies[i] = reply else replies[i] = type(reply) == 'table' and reply.err or reply end
end
return replies
`;

export const SCRIPT = tokens + holders + queue + operations + batch;
export const SCRIPT_SHA = createHash('sha1').update(SCRIPT).digest('hex');
