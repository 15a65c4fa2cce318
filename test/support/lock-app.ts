import { afterEach } from '@jest/globals';
import type { INestApplicationContext, ModuleMetadata } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { LockService, RedisLockModule } from 'nest-distributed-lock';
import type { LockEvent, RedisLockModuleOptions } from 'nest-distributed-lock';

const open = new Set<INestApplicationContext>();

afterEach(async () => {
  await Promise.all([...open].map((app) => app.close()));
  open.clear();
});

/** Boots an app that is closed after the test, and records its events and log lines. */
export async function startApp(options: RedisLockModuleOptions, metadata: ModuleMetadata = {}) {
  const logs: string[] = [];
  const record = (message: unknown) => void logs.push(String(message));
  const lockModule = RedisLockModule.forRoot({ shutdownTimeout: 0, ...options });
  const app = await Test.createTestingModule({
    ...metadata,
    imports: [lockModule, ...(metadata.imports ?? [])],
  })
    .setLogger({ log: () => undefined, warn: record, error: record })
    .compile();
  open.add(app);
  await app.init();
  const locks = app.get(LockService);
  const events: LockEvent[] = [];
  locks.events$.subscribe((event) => events.push(event));
  const close = async () => open.delete(app) && app.close();
  return { app, locks, events, logs, close };
}
