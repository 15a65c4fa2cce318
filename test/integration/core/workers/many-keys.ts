// Locks a million keys once each, and prints how much the heap grew after a warm-up.
import { NestFactory } from '@nestjs/core';
import { LockService, RedisLockModule } from 'nest-distributed-lock';

const module = RedisLockModule.forRoot({ redis: process.argv[2] });
const app = await NestFactory.createApplicationContext(module, { logger: false });
const locks = app.get(LockService);
let next = 0;
let lastToken = 0;

async function heapAfter(keys: number) {
  const caller = async () => {
    while (next < keys) lastToken = await locks.withLock(next++, (lock) => lock.fencingToken);
  };
  await Promise.all(Array.from({ length: 256 }, caller));
  globalThis.gc!();
  return process.memoryUsage().heapUsed;
}

const warm = await heapAfter(20_000);
const growth = (await heapAfter(1_020_000)) - warm;
console.log(JSON.stringify({ growth, tokenLead: lastToken - Date.now() * 1000 }));
await app.close();
