// Increments a Redis counter with a plain GET and SET, which only the lock keeps apart.
import { NestFactory } from '@nestjs/core';
import { Redis } from 'ioredis';
import { LockService, RedisLockModule } from 'nest-distributed-lock';

const [url, callers, rounds] = [process.argv[2]!, Number(process.argv[3]), Number(process.argv[4])];
const redis = new Redis(url);
const module = RedisLockModule.forRoot({ redis, defaults: { wait: '1min' } });
const app = await NestFactory.createApplicationContext(module, { logger: false });
const tokens: [count: number, token: number][] = [];

await redis.incr('ready');
while ((await redis.get('ready')) !== '4');
await Promise.all(
  Array.from({ length: callers }, async () => {
    for (let round = 0; round < rounds; round++) {
      await app.get(LockService).withLock('counter', async ({ fencingToken }) => {
        const count = Number(await redis.get('counter')) + 1;
        await redis.set('counter', count);
        tokens.push([count, fencingToken]);
      });
    }
  }),
);
await app.close();
await redis.quit();
console.log(JSON.stringify(tokens));
