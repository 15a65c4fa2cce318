import { Redis } from 'ioredis';
import { TTL } from './contender.js';
import type { Locker } from './contender.js';

/** The two round trips that any lock needs, and nothing else. */
export async function bare({ url }: { url: string }): Promise<Locker> {
  const redis = new Redis(url);
  const release = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";
  const sha = (await redis.script('LOAD', release)) as string;
  return async (key, body) => {
    await redis.set(key, 'owner', 'PX', TTL, 'NX');
    await body();
    await redis.evalsha(sha, 1, key, 'owner');
  };
}

export function mutex(): Locker {
  let last: Promise<unknown> = Promise.resolve();
  return (_key, body) => (last = last.then(body));
}

export function none(): Locker {
  return async (_key, body) => await body();
}
