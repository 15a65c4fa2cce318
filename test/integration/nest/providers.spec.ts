import { inspect } from 'node:util';
import { describe, expect, it } from '@jest/globals';
import { Inject, Injectable, Module, Scope } from '@nestjs/common';
import type { ModuleMetadata } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import {
  currentLock,
  DistributedLock,
  LockService,
  LockUsageError,
  MemoryLockStore,
  RedisLockModule,
} from 'nest-distributed-lock';
import { startApp } from '../../support/lock-app.js';
import { SILENT } from './web-app.js';

const start = (metadata?: ModuleMetadata) => startApp({ store: new MemoryLockStore() }, metadata);

class Payments {
  @DistributedLock({ key: 'order', wait: 0 })
  async pay(then?: () => unknown) {
    return then ? then() : currentLock().key;
  }

  @DistributedLock({ key: 'order', wait: 0 })
  async settle() {
    return this.pay(() => currentLock().fencingToken);
  }

  @DistributedLock({ key: 'all' })
  static async audit() {
    return currentLock().key;
  }
}

@Injectable({ scope: Scope.REQUEST })
class PerRequest extends Payments {}

@Injectable({ scope: Scope.TRANSIENT })
class Transient extends Payments {}

class Overriding extends Payments {
  @Inject(LockService) readonly locks!: LockService;

  @DistributedLock({ key: 'refund' })
  override async pay() {
    return super.pay();
  }
}

class Frozen extends Payments {
  constructor() {
    super();
    Object.freeze(this);
  }
}

describe('a locked method, with two apps in the process', () => {
  it.each([
    ['a class', () => ({ useClass: Payments })],
    ['a request-scoped subclass', () => ({ useClass: PerRequest })],
    ['a transient subclass', () => ({ useClass: Transient })],
    ['an override that calls super', () => ({ useClass: Overriding })],
    ['a frozen instance', () => ({ useClass: Frozen })],
    ['a factory', () => ({ useFactory: () => new Payments() })],
    ['a value', () => ({ useValue: new Payments() })],
  ])('uses the store of its own app, on %s', async (_name, provider) => {
    const [a, b] = [
      await start({ providers: [{ provide: Payments, ...provider() }] }),
      await start({ providers: [{ provide: Payments, ...provider() }] }),
    ];
    await a.locks.acquire('order');
    await expect((await a.app.resolve(Payments)).pay()).rejects.toMatchObject({
      code: 'LOCK_BUSY',
    });
    expect(await (await b.app.resolve(Payments)).pay()).toBe('order');
  });

  it('re-enters through this.other(), but not from another app on the same store', async () => {
    const store = new MemoryLockStore();
    const a = await startApp({ store }, { providers: [Payments] });
    const b = await startApp({ store }, { providers: [Payments] });
    expect(await a.app.get(Payments).settle()).toEqual(expect.any(Number));
    const nested = a.app.get(Payments).pay(() => b.app.get(Payments).pay());
    await expect(nested).rejects.toMatchObject({ code: 'LOCK_BUSY' });
  });

  it('uses the only live app from a plain object or a static method, and never guesses', async () => {
    await start();
    const second = await start();
    await expect(new Payments().pay()).rejects.toThrow(/Payments.pay .* while 2 apps are running/);
    await second.close();
    expect([await new Payments().pay(), await Payments.audit()]).toEqual(['order', 'all']);
  });
});

describe('a locked method during boot', () => {
  const slowModule = (more = {}) =>
    RedisLockModule.forRootAsync({
      useFactory: () =>
        new Promise((resolve) => setTimeout(resolve, 50, { store: new MemoryLockStore() })),
      ...more,
    });

  it('works from a factory and from onModuleInit, while the options are still on their way', async () => {
    class Seeder extends Payments {
      seeded: unknown;
      async onModuleInit() {
        this.seeded = await this.pay();
      }
    }
    const migrated = {
      provide: 'migrated',
      inject: [Seeder],
      useFactory: (seeder: Seeder) => seeder.pay(),
    };
    const app = await Test.createTestingModule({
      imports: [slowModule()],
      providers: [Seeder, migrated],
    }).compile();
    await app.init();
    expect([app.get('migrated'), app.get(Seeder).seeded]).toEqual(['order', 'order']);
    await app.close();
  });

  it("may belong to a provider that the module's options need", async () => {
    @Module({ providers: [Payments], exports: [Payments] })
    class Connections {}
    const imports = [slowModule({ imports: [Connections], inject: [Payments] })];
    const app = await Test.createTestingModule({ imports }).compile();
    expect(await app.get(Payments).pay()).toBe('order');
    await app.close();
  });
});

it('rejects without running the body when no app has the module', async () => {
  const app = await Test.createTestingModule({ providers: [Payments] })
    .setLogger(SILENT)
    .compile();
  const paying = app.get(Payments).pay(() => 'ran');
  await expect(paying).rejects.toThrow(LockUsageError);
  await expect(paying).rejects.toThrow(/Payments.pay .* RedisLockModule.forRoot/);
});

it('leaves no trace on an instance that a log, a copy or a comparison would show', async () => {
  const payments = (await start({ providers: [Payments] })).app.get(Payments);
  expect(inspect(payments)).toBe('Payments {}');
  expect(Reflect.ownKeys({ ...payments })).toEqual([]);
  expect(payments).toStrictEqual(new Payments());
  expect([payments.pay.name, payments.pay.length]).toEqual(['pay', 1]);
});
