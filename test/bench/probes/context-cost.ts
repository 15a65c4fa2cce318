// Times a bare `await` in code that takes no lock, which is all that AsyncLocalStorage can slow.
import { setTimeout as sleep } from 'node:timers/promises';
import { childInput } from '../child.js';
import { boot } from '../contenders/ours.js';
import { percentile } from '../statistics.js';

/** Nanoseconds per await. */
export type ContextCost = Record<'before' | 'during' | 'after', number> & { version: string };

const AWAITS = 200_000;
const { locks } = await boot(childInput());

async function costPerAwait() {
  const costs = [];
  for (let round = 0; round < 15; round++) {
    const startedAt = performance.now();
    for (let n = 0; n < AWAITS; n++) await Promise.resolve(n);
    costs.push(((performance.now() - startedAt) * 1e6) / AWAITS);
  }
  return percentile(costs, 0.5);
}

const before = await costPerAwait();
let end: (() => void) | undefined;
const holding = locks.withLock(
  `context-${process.pid}`,
  () => new Promise<void>((resolve) => (end = resolve)),
);
while (!end) await sleep(1);
const during = await costPerAwait();
end();
await holding;
await sleep(200);
const after = await costPerAwait();
process.send!({ before, during, after, version: process.version } satisfies ContextCost);
