import { createHash } from 'node:crypto';
import { clock } from './clock.js';
import { holders } from './holders.js';
import { operations } from './operations.js';
import { queue } from './queue.js';
import { loneWriter, writers } from './writers.js';

/**
 * KEYS: the token key, each operation's lock, the grace key, then each operation's queue.
 * ARGV: runs of like operations, each `name, mode, ttl, amount, length` and then its owners.
 * Reply: one item per operation. One that fails gives its error as a string, and fails alone.
 */
export const SCRIPT = `
local call, count = redis.call, #KEYS / 2 - 1

-- One look tells whether any key of the batch has waiters, or the server is in its grace.
local calm = call('EXISTS', unpack(KEYS, count + 2)) == 0
${loneWriter}${writers}
-- The functions for everything else are made only when a batch needs them.
local operations
local function loadOperations()
  operations = {}
  ${clock}${holders}${queue}${operations}
end

local function perform(index, owner, name, mode, ttl, amount)
  local lock = KEYS[1 + index]
  if calm and mode == 'write' then
    local token = name == 'acquire' and takeForWriter(lock, owner, ttl)
    if token then return token end
    if name == 'release' and amount == '0' and writersToken(lock, owner) then
      return call('DEL', lock)
    end
  end
  if not operations then loadOperations() end
  local request = { mode = mode, ttl = ttl, amount = tonumber(amount) }
  return operations[name](lock, KEYS[count + 2 + index], owner, request)
end

local replies, index, at = {}, 0, 1
while index < count do
  local name, mode, ttl, amount, length = unpack(ARGV, at, at + 4)
  for owner = at + 5, at + 4 + length do
    index = index + 1
    local ok, reply = pcall(perform, index, ARGV[owner], name, mode, ttl, amount)
    replies[index] = not ok and type(reply) == 'table' and reply.err or reply
  end
  at = at + 5 + length
end
return replies
`;

export const SCRIPT_SHA = createHash('sha1').update(SCRIPT).digest('hex');
