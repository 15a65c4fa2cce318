import { NestFactory } from '@nestjs/core';
import { LockService, RedisLockModule } from 'nest-distributed-lock';
import createStore from '../../chaos/stores/consensus.js';
import type { Args } from '../../chaos/stores/consensus.js';

/** Tries a lock, reports how that went, and closes the app when its input ends. */
const store = createStore(JSON.parse(process.argv[2]!) as Args);
const app = await NestFactory.createApplicationContext(RedisLockModule.forRoot({ store }), {
  logger: false,
});
const outcome = await app
  .get(LockService)
  .withLock('exit', () => 'ran')
  .catch(() => 'failed');
process.stdout.write(outcome);
process.stdin.resume().on('end', () => void app.close());
