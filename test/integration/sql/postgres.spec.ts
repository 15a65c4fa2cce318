import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, afterEach, beforeAll, beforeEach, expect, test } from '@jest/globals';
import { PostgresLockStore } from 'nest-distributed-lock/postgres';
import type { PostgresLockStoreOptions } from 'nest-distributed-lock/postgres';
import { describeWith } from '../../support/describe-with.js';
import { startApp } from '../../support/lock-app.js';
import { PostgresServer } from '../../support/postgres-server.js';
import { HOST } from '../../support/server-process.js';
import { TcpProxy } from '../../support/tcp-proxy.js';
import { until } from '../../support/until.js';

describeWith(['postgres'], 'PostgresLockStore', () => {
  let server: PostgresServer;
  let proxy: TcpProxy;
  beforeAll(async () => void (server = await PostgresServer.start(['synchronous_commit=off'])));
  beforeEach(async () => void (proxy = await TcpProxy.start(server.port)));
  afterEach(() => proxy.stop());
  afterAll(() => server.stop());

  const start = (port: number, options?: Partial<PostgresLockStoreOptions>) => {
    const postgres = { host: HOST, port, user: 'postgres' };
    const store = new PostgresLockStore({ postgres, ...options });
    return startApp({ store, defaults: { wait: 30_000 } });
  };
  const listeners = () =>
    server.query<{ pid: number }>("SELECT pid FROM pg_stat_activity WHERE query LIKE 'LISTEN%'");

  /** The median time from a release to the waiter's entry, after it has waited a while. */
  const handOffTime = async (...[a, b]: Awaited<ReturnType<typeof start>>[]) => {
    const times = [];
    for (let round = 0; round < 5; round++) {
      const holder = await a!.locks.acquire('k');
      const entered = b!.locks.withLock('k', () => performance.now());
      await until(async () => (await a!.locks.inspect('k')).waiters.length === 1);
      await sleep(20);
      await holder.release();
      const releasedAt = performance.now();
      times.push((await entered) - releasedAt);
    }
    return times.sort((x, y) => x - y)[2]!;
  };

  test('a waiter is woken by a notification, also after its listener was killed', async () => {
    const [a, b] = await Promise.all([start(server.port), start(server.port)]);
    // A waiter that listens asks again no sooner than 200 ms by itself.
    expect(await handOffTime(a, b)).toBeLessThan(120);
    const [first] = await listeners();
    await server.query('SELECT pg_terminate_backend($1)', [first!.pid]);
    await until(async () => (await listeners()).some(({ pid }) => pid !== first!.pid));
    expect(await handOffTime(a, b)).toBeLessThan(120);
  });

  test('a waiter whose notifications never arrive polls instead', async () => {
    const [a, b] = await Promise.all([start(server.port), start(proxy.port)]);
    // As behind a transaction pooler, LISTEN succeeds, but on nothing that this client hears.
    proxy.filter = (_, chunk) => {
      const channel = chunk.indexOf('LISTEN nest');
      if (channel >= 0) chunk.write('LISTEN lost', channel);
      return true;
    };
    expect(await handOffTime(a, b)).toBeLessThan(120);
  });

  test('with listen off, no connection listens', async () => {
    const options = { listen: false };
    await handOffTime(await start(server.port, options), await start(server.port, options));
    await until(async () => (await listeners()).length === 0);
  });

  test('a grant survives a crash even where commits are asynchronous', async () => {
    const [a, b] = await Promise.all([start(server.port), start(server.port)]);
    await server.query('CHECKPOINT');
    await a.locks.acquire('durable', { ttl: 120_000 });
    await server.restart();
    expect(await b.locks.tryAcquire('durable')).toBeNull();
  });
});
