import { spawn } from 'node:child_process';
import { randomBytes, randomInt } from 'node:crypto';
import { freePort, LOOPBACK, supervise } from './processes.js';
import type { Cleanups } from './processes.js';

/** Starts the `redis-server` on PATH and gives its URL, or undefined if there is none. */
export async function startRedis(cleanups: Cleanups): Promise<string | undefined> {
  const port = await freePort(randomInt(10_000, 30_000));
  const password = randomBytes(16).toString('hex');
  const redis = spawn('redis-server', ['-'], { stdio: ['pipe', 'ignore', 'inherit'] });
  redis.once('spawn', () => {
    // A file name of its own, or it would load a dump.rdb that it found in this folder.
    const storage = `save ""\ndbfilename unused-${port}.rdb`;
    redis.stdin.end(`bind ${LOOPBACK}\nport ${port}\nrequirepass ${password}\n${storage}\n`);
  });
  try {
    await supervise('redis-server', redis, port, cleanups);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ENOENT') throw error;
    console.log(
      'Locks:     the memory store, NOT Redis: no REDIS_URL, and no redis-server on PATH',
    );
    return undefined;
  }
  console.log(`Locks:     Redis, started from PATH on port ${port}`);
  return `redis://:${password}@${LOOPBACK}:${port}`;
}
