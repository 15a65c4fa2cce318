import { afterAll, beforeAll, test } from '@jest/globals';
import { RedisLockStore } from 'nest-distributed-lock';
import { RedlockStore } from 'nest-distributed-lock/redlock';
import { testLockStore } from 'nest-distributed-lock/testing';
import { describeWith } from '../../support/describe-with.js';
import { RedisServer } from '../../support/redis-server.js';

for (const flavour of ['redis', 'redis8', 'valkey'] as const) {
  describeWith([flavour], `the store contract on ${flavour}`, () => {
    let server: RedisServer;
    beforeAll(async () => void (server = await RedisServer.start({ flavour })));
    afterAll(() => server.stop());
    testLockStore({ test, createStore: () => new RedisLockStore({ redis: server.url }) });
  });
}

describeWith(['redis'], 'the store contract on Redlock', () => {
  let servers: RedisServer[];
  beforeAll(
    async () => void (servers = await Promise.all([1, 2, 3, 4, 5].map(() => RedisServer.start()))),
  );
  afterAll(() => Promise.all(servers.map((server) => server.stop())));
  testLockStore({
    test,
    createStore: () => new RedlockStore({ nodes: servers.map((s) => s.url) }),
  });
});
