// Closes one leader after another, and times how long the post stays empty.
import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { LeaderElection, RedisLockModule } from 'nest-distributed-lock';
import { createStore } from '../../chaos/harness/store-spec.js';
import type { StoreSpec } from '../../chaos/harness/store-spec.js';
import { childInput } from '../child.js';
import { percentile } from '../statistics.js';

const store = childInput<StoreSpec>();
const elections = new EventEmitter();

@LeaderElection({ key: `leader-${process.pid}` })
class Candidate {
  onElected() {
    elections.emit('elected', performance.now());
  }
}

async function stand() {
  const imports = [RedisLockModule.forRoot({ store: await createStore(store) })];
  const app = await NestFactory.createApplicationContext(
    { module: class App {}, imports, providers: [Candidate] },
    { logger: false },
  );
  await sleep(50);
  return app;
}

const gaps = [];
let leader = await stand();
while (gaps.length < 20) {
  const successor = await stand();
  const closedAt = performance.now();
  const [[electedAt]] = (await Promise.all([once(elections, 'elected'), leader.close()])) as [
    [number],
    void,
  ];
  gaps.push(electedAt - closedAt);
  leader = successor;
}
process.send!(percentile(gaps, 0.5));
