import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { PostgresLockStore } from 'nest-distributed-lock/postgres';
import { testLockStore } from 'nest-distributed-lock/testing';
import pg from 'pg';
import { describeWith } from '../../support/describe-with.js';
import { startApp } from '../../support/lock-app.js';
import { PgBouncer } from '../../support/pgbouncer.js';
import { PostgresServer } from '../../support/postgres-server.js';

describeWith(['postgres', 'pgbouncer'], 'behind PgBouncer in transaction mode', () => {
  let server: PostgresServer;
  let pooler: PgBouncer;
  beforeAll(async () => {
    server = await PostgresServer.start();
    pooler = await PgBouncer.start(server.port);
  }, 120_000);
  afterAll(() => pooler.stop().then(() => server.stop()));

  const createStore = () => new PostgresLockStore({ postgres: pooler.url });

  testLockStore({ test, createStore });

  test('the store leaves no setting on the server connections that it shared', async () => {
    const { locks, close } = await startApp({ store: createStore(), storeTimeout: 10_000 });
    await Promise.all(
      Array.from({ length: 100 }, () => locks.withLock('k', () => undefined, { fair: true })),
    );
    await close();
    const pool = new pg.Pool({ connectionString: pooler.url });
    const changed = "SELECT name FROM pg_settings, pg_sleep(0.05) WHERE source = 'session'";
    const results = await Promise.all([pool.query(changed), pool.query(changed)]);
    await pool.end();
    expect(results.flatMap(({ rows }) => rows as unknown[])).toEqual([]);
  });
});
