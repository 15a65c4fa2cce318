// Holds many locks for three ttls, under the watchdog.
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Lock } from 'nest-distributed-lock';
import { childInput } from '../child.js';
import { TTL } from '../contenders/contender.js';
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
let entered = 0;
const body = (_lock?: Lock) => (entered++, ended);
const calls: Promise<unknown>[] = [];
const before = heap();
while (calls.length < count) {
  for (let n = 0; n < 1000; n++) {
    const key = `held-${process.pid}-${calls.length}`;
    calls.push(decorated ? service.run(key, body) : locks.withLock(key, body));
  }
  while (entered < calls.length) await sleep(1);
}
const bytesEach = (heap() - before) / count;

const delay = monitorEventLoopDelay({ resolution: 1 });
delay.enable();
await sleep(3 * TTL);
delay.disable();
end();
const lost = (await Promise.allSettled(calls)).filter(({ status }) => status === 'rejected').length;
process.send!({ lost, bytesEach, delayP99: delay.percentile(99) / 1e6 } satisfies HeldResult);
