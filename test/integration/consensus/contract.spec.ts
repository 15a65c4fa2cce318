import { afterAll, beforeAll, test } from '@jest/globals';
import { ConsulLockStore } from 'nest-distributed-lock/consul';
import { EtcdLockStore } from 'nest-distributed-lock/etcd';
import { testLockStore } from 'nest-distributed-lock/testing';
import { ZooKeeperLockStore } from 'nest-distributed-lock/zookeeper';
import { ConsulServer } from '../../support/consul-server.js';
import { describeWith } from '../../support/describe-with.js';
import { EtcdServer } from '../../support/etcd-server.js';
import { ZooKeeperServer } from '../../support/zookeeper-server.js';

describeWith(['etcd'], 'the store contract on etcd', () => {
  let server: EtcdServer;
  beforeAll(async () => void (server = await EtcdServer.start()));
  afterAll(() => server.stop());
  testLockStore({
    test: test.concurrent,
    createStore: () => new EtcdLockStore({ etcd: server.url }),
    shortestLease: 2000,
    expirySlack: 3000,
  });
});

describeWith(['zookeeper'], 'the store contract on ZooKeeper', () => {
  let server: ZooKeeperServer;
  beforeAll(async () => void (server = await ZooKeeperServer.start()));
  afterAll(() => server.stop());
  testLockStore({
    test: test.concurrent,
    createStore: () => new ZooKeeperLockStore({ zookeeper: server.address }),
    shortestLease: 2000,
  });
});

describeWith(['consul'], 'the store contract on Consul', () => {
  let server: ConsulServer;
  beforeAll(async () => void (server = await ConsulServer.start()));
  afterAll(() => server.stop());
  testLockStore({
    test: test.concurrent,
    createStore: () => new ConsulLockStore({ consul: server.url }),
    shortestLease: 2000,
  });
});
