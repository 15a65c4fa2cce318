// Queues many waiters on one key, then times handing the lock through them, or cancelling them.
import { setTimeout as sleep } from 'node:timers/promises';
import { childInput } from '../child.js';
import { boot } from '../contenders/ours.js';
import type { OurConfig } from '../contenders/ours.js';
import { percentile } from '../statistics.js';

/** Microseconds per waiter, by the number of waiters. */
export type WaitersResult = Record<'handOff' | 'cancel', Record<number, number>>;

const config = childInput<OurConfig>();
const { locks } = await boot(config);

async function costPerWaiter(count: number, cancel: boolean) {
  const key = `waiters-${process.pid}`;
  const holder = await locks.acquire(key);
  const controllers = Array.from({ length: count }, () => new AbortController());
  const calls = controllers.map(({ signal }) =>
    locks.withLock(key, () => undefined, { ...config.options, wait: '1min', signal }).catch(String),
  );
  await sleep(50 + count / 50);
  const startedAt = performance.now();
  // With a stride, so that most leave from the middle of the queue.
  if (cancel) controllers.forEach((_, index) => controllers[(index * 7919) % count]!.abort('left'));
  else await holder.release();
  await Promise.all(calls);
  await holder.release();
  return ((performance.now() - startedAt) * 1000) / count;
}

const result: WaitersResult = { handOff: {}, cancel: {} };
for (const action of ['handOff', 'cancel'] as const) {
  await costPerWaiter(10_000, action === 'cancel');
  for (const count of [1000, 10_000]) {
    const costs = [];
    for (let round = 0; round < 5; round++)
      costs.push(await costPerWaiter(count, action === 'cancel'));
    result[action][count] = percentile(costs, 0.5);
  }
}
process.send!(result);
