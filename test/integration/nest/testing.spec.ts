import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { Injectable, Logger, Module } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import type { TestingModule, TestingModuleBuilder } from '@nestjs/testing';
import {
  currentLock,
  DistributedLock,
  LockBusyError,
  LockLostError,
  LockService,
  LockUnavailableError,
  MemoryLockStore,
  RedisLockModule,
} from 'nest-distributed-lock';
import { TestLocks } from 'nest-distributed-lock/testing';
import { gate, until } from '../../support/until.js';

@Injectable()
class Orders {
  count = 0;

  constructor(readonly locks: LockService) {}

  @DistributedLock({ key: ([id]) => ['order', id], wait: '1h' })
  async pay(_id: number, work: () => unknown = () => 'paid') {
    return work();
  }

  @DistributedLock({ key: 'count' })
  async increment() {
    const { count } = this;
    await sleep(1);
    this.count = count + 1;
  }
}

const opened: TestingModule[] = [];
let locks: TestLocks;

async function ordersOf(builder: TestingModuleBuilder) {
  opened.push(await builder.setLogger({ log() {}, warn() {}, error() {} }).compile());
  return opened.at(-1)!.get(Orders);
}

const withModule = () =>
  ordersOf(Test.createTestingModule({ imports: [locks.module], providers: [Orders] }));

function withOverride() {
  @Module({
    imports: [RedisLockModule.forRoot({ redis: process.env.UNSET_REDIS_URL })],
    providers: [Orders],
  })
  class AppModule {}
  return ordersOf(locks.override(Test.createTestingModule({ imports: [AppModule] })));
}

beforeEach(() => {
  Logger.overrideLogger(false);
  locks = new TestLocks();
});
afterEach(() => Promise.all(opened.splice(0).map((app) => app.close())));

describe.each([
  ['the test module', withModule],
  ['an app whose store is replaced', withOverride],
  ['a service made with new', async () => locks.attach(new Orders(locks.service))],
])('%s', (_name, create) => {
  let orders: Orders;
  beforeEach(async () => void (orders = await create()));

  it('really excludes', async () => {
    await Promise.all(Array.from({ length: 20 }, () => orders.increment()));
    expect(orders.count).toBe(20);
  });

  it('records what was locked, and what is held', async () => {
    const heldInside = await orders.pay(1, () =>
      orders.pay(1, () => orders.locks.withLock('stock', () => locks.held)),
    );
    expect(heldInside).toEqual(['order:1', 'stock']);
    expect([locks.acquired, locks.held]).toEqual([['order:1', 'stock'], []]);
    expect(locks.events[0]).toMatchObject({ type: 'requested', name: 'Orders.pay' });
  });

  it('makes one key busy without the wait, until it is restored', async () => {
    locks.makeBusy(['order', 1]);
    await expect(orders.pay(1)).rejects.toThrow(LockBusyError);
    expect(await orders.locks.tryAcquire('order:1', { prefix: 'other:', permits: 3 })).toBeNull();
    await expect(orders.locks.withLocks(['a', 'order:1'], () => 1)).rejects.toThrow(LockBusyError);
    expect(await orders.pay(2)).toBe('paid');
    locks.restore('order:1');
    expect(await orders.pay(1)).toBe('paid');
  });

  it('makes one key or the whole store unavailable', async () => {
    locks.makeUnavailable('order:1');
    await expect(orders.pay(1)).rejects.toThrow(LockUnavailableError);
    expect(await orders.pay(2)).toBe('paid');
    locks.makeUnavailable();
    await expect(orders.pay(2)).rejects.toThrow(LockUnavailableError);
    await expect(orders.locks.inspect('any')).rejects.toThrow(LockUnavailableError);
    expect(await orders.locks.withLock('a', ({ held }) => held, { failOpen: true })).toBe(false);
    locks.restore();
    expect(await orders.pay(1)).toBe('paid');
  });

  it('takes a key from a holder that is running, and from later ones', async () => {
    const [started, done] = [gate<AbortSignal>(), gate()];
    const paying = orders.pay(1, () => (started.open(currentLock().signal), done.opened));
    const signal = await started.opened;
    locks.makeLost('order:1');
    expect([signal.aborted, locks.held]).toEqual([true, []]);
    done.open();
    await expect(paying).rejects.toThrow(LockLostError);
    await expect(orders.pay(1)).rejects.toMatchObject({ code: 'LOCK_LOST', result: 'paid' });
    await expect((await orders.locks.acquire('order:1')).release()).rejects.toThrow(LockLostError);
  });
});

describe('TestLocks', () => {
  it('lets two apps exclude each other, as two instances would', async () => {
    const [a, b] = [await withModule(), await withModule()];
    const lock = await a.locks.acquire('order:1');
    const paying = b.pay(1);
    await until(async () => (await a.locks.inspect('order:1')).waiters.length === 1);
    await lock.release();
    expect(await paying).toBe('paid');
  });

  it("keeps an app's defaults and store names, and touches none of its stores", async () => {
    const store = Object.assign(new MemoryLockStore(), { open: jest.fn(async () => {}) });
    const acquire = jest.spyOn(store, 'acquire');
    const options = { store, stores: { ledger: store }, defaults: { ttl: '3s' } };
    const imports = [RedisLockModule.forRootAsync({ useFactory: () => options })];
    const orders = await ordersOf(
      locks.override(Test.createTestingModule({ imports, providers: [Orders] })),
    );
    await orders.locks.withLock('a', () => 1, { store: 'ledger' });
    expect(locks.events[0]).toMatchObject({ store: 'ledger', ttl: 3000 });
    expect([store.open.mock.calls, acquire.mock.calls]).toEqual([[], []]);
  });

  it('keeps the decorator working when a test replaces LockService', async () => {
    const builder = Test.createTestingModule({ imports: [locks.module], providers: [Orders] });
    const orders = await ordersOf(builder.overrideProvider(LockService).useValue({}));
    expect([await orders.pay(1), locks.acquired]).toEqual(['paid', ['order:1']]);
  });

  it('takes the names of stores as an option', async () => {
    const { service } = new TestLocks({ stores: ['ledger'] });
    expect(await service.withLock('a', () => 1, { store: 'ledger' })).toBe(1);
    await expect(service.withLock('a', () => 1, { store: 'typo' })).rejects.toThrow('typo');
  });

  it('works under fake timers', async () => {
    jest.useFakeTimers();
    try {
      const orders = locks.attach(new Orders(locks.service));
      expect(await Promise.all([orders.pay(1), orders.pay(1)])).toEqual(['paid', 'paid']);
      locks.makeBusy('order:1');
      await expect(orders.pay(1)).rejects.toThrow(LockBusyError);
      locks.makeUnavailable();
      await expect(orders.pay(2)).rejects.toThrow(LockUnavailableError);
    } finally {
      jest.useRealTimers();
    }
  });

  it('does not let an automatic mock stand in for a missing module', async () => {
    const mock = new Proxy(
      {},
      { get: (_, name) => (name === 'then' ? undefined : () => 'mocked') },
    );
    const orders = await ordersOf(
      Test.createTestingModule({ providers: [Orders] }).useMocker(() => mock),
    );
    await expect(orders.pay(1)).rejects.toThrow('no running app imports RedisLockModule');
  });
});
