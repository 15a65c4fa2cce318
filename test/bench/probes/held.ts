// Holds many locks for three ttls, under the watchdog.
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { childInput } from '../child.js';
import { TTL } from '../contenders/contender.js';
import type { Locker } from '../contenders/contender.js';
import { boot } from '../contenders/ours.js';
import type { OurConfig } from '../contenders/ours.js';

export interface HeldResult {
  lost: number;
  bytesEach: number;
  delayP99: number;
}

const { count, decorated, ...config } = childInput<
  OurConfig & { count: number; decorated: boolean }
>();
const { app, locks, Service } = await boot(config);
const service = app.get(Service);
const heap = () => (globalThis.gc!(), process.memoryUsage().heapUsed);

let end!: () => void;
const ended = new Promise<void>((resolve) => (end = resolve));

/** Starts the calls, and gives them with the heap that each takes once its body runs. */
async function startCalls(locker: Locker) {
  let entered = 0;
  const body = () => (entered++, ended);
  const calls: Promise<unknown>[] = [];
  const before = heap();
  while (calls.length < count) {
    for (let n = 0; n < 1000; n++) calls.push(locker(`held-${process.pid}-${calls.length}`, body));
    while (entered < calls.length) await sleep(1);
  }
  return { calls, bytes: (heap() - before) / count };
}

const { calls, bytes } = await startCalls((key, body) =>
  decorated ? service.run(key, body) : locks.withLock(key, body),
);
// The same pending method with no lock on it is the app's own memory.
const own = decorated ? await startCalls(async (_key, body) => body()) : undefined;
const bytesEach = bytes - (own?.bytes ?? 0);

const delay = monitorEventLoopDelay({ resolution: 1 });
delay.enable();
await sleep(3 * TTL);
delay.disable();
end();
const lost = (await Promise.allSettled(calls)).filter(({ status }) => status === 'rejected').length;
process.send!({ lost, bytesEach, delayP99: delay.percentile(99) / 1e6 } satisfies HeldResult);
