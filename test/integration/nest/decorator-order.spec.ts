import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Injectable, Module, Query, UseGuards } from '@nestjs/common';
import { LazyModuleLoader } from '@nestjs/core';
import { EventEmitter2, EventEmitterModule, OnEvent } from '@nestjs/event-emitter';
import { Cron, ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import { ApiOperation, DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { currentLock, DistributedLock, MemoryLockStore } from 'nest-distributed-lock';
import { startApp } from '../../support/lock-app.js';
import { allowRequire } from '../../support/require-esm.js';
import { gate, until } from '../../support/until.js';
import { startWebApp } from './web-app.js';

await allowRequire(
  'nestjs-cls',
  '@nestjs/common',
  '@nestjs/core',
  '@nestjs/core/errors/exceptions/unknown-dependencies.exception',
  '@nestjs/core/injector/injector',
);
const { ClsModule } = await import('nestjs-cls');
const { ClsPluginTransactional, Transactional } = await import('@nestjs-cls/transactional');

function permutations<T>(items: T[]): T[][] {
  if (items.length === 0) return [[]];
  return items.flatMap((item, index) =>
    permutations(items.toSpliced(index, 1)).map((rest) => [item, ...rest]),
  );
}

describe('metadata under a lock', () => {
  it('keeps the route, the guard and the Swagger entry in all 24 orders', async () => {
    const decorators = (path: string) => [
      Get(path),
      DistributedLock({ key: 'route' }) as MethodDecorator,
      UseGuards({
        canActivate: (context) =>
          'allow' in context.switchToHttp().getRequest<{ query: object }>().query,
      }),
      ApiOperation({ summary: 'Pays' }),
    ];
    const controllers = permutations([0, 1, 2, 3]).map((order, index) => {
      const [first, second, third, fourth] = order.map((at) => decorators(`${index}`)[at]!) as [
        MethodDecorator,
        MethodDecorator,
        MethodDecorator,
        MethodDecorator,
      ];
      @Controller()
      class Orders {
        @first
        @second
        @third
        @fourth
        async pay(@Query('allow') _allow: string) {
          return currentLock().key;
        }
      }
      return Orders;
    });
    const { app, get, faults } = await startWebApp({ controllers });
    const { paths } = SwaggerModule.createDocument(app, new DocumentBuilder().build());
    for (const index of controllers.keys()) {
      expect((await get(`/${index}`)).status).toBe(403);
      expect(await get(`/${index}?allow`)).toMatchObject({ status: 200, text: 'route' });
      expect(paths[`/${index}`]?.get).toMatchObject({
        summary: 'Pays',
        operationId: 'Orders_pay',
        parameters: [{ name: 'allow' }],
      });
    }
    expect(faults.acquired).toHaveLength(24);
  });

  it('registers @Cron and @OnEvent handlers on either side of the lock', async () => {
    @Injectable()
    class Handlers {
      @DistributedLock({ key: 'cron-below' })
      @Cron('0 0 1 1 *')
      async cronBelow() {}

      @Cron('0 0 1 1 *')
      @DistributedLock({ key: 'cron-above' })
      async cronAbove() {}

      @DistributedLock({ key: ([id]) => ['event-below', id] })
      @OnEvent('paid')
      async eventBelow(_id: number) {}

      @OnEvent('paid')
      @DistributedLock({ key: ([id]) => ['event-above', id] })
      async eventAbove(_id: number) {}
    }
    const imports = [ScheduleModule.forRoot(), EventEmitterModule.forRoot()];
    const { app, faults } = await startWebApp({ imports, providers: [Handlers] });
    for (const job of app.get(SchedulerRegistry).getCronJobs().values()) await job.fireOnTick();
    await app.get(EventEmitter2).emitAsync('paid', 7);
    await until(() => faults.acquired.length >= 4);
    expect(faults.acquired.sort()).toEqual([
      'cron-above',
      'cron-below',
      'event-above:7',
      'event-below:7',
    ]);
  });
});

describe('a transaction and a lock on one method', () => {
  async function start(metadata: object) {
    const steps: string[] = [];
    const adapter = {
      connectionToken: undefined,
      optionsFactory: () => ({
        getFallbackInstance: () => ({}),
        async wrapWithTransaction(
          _options: unknown,
          body: () => Promise<unknown>,
          setClient: (client: object) => void,
        ) {
          steps.push('begin');
          setClient({});
          const result = await body();
          await sleep(5);
          steps.push('commit');
          return result;
        },
      }),
    };
    const imports = [
      ClsModule.forRoot({ global: true, plugins: [new ClsPluginTransactional({ adapter })] }),
    ];
    const { app, locks } = await startApp(
      { store: new MemoryLockStore() },
      { imports, ...metadata },
    );
    locks.events$.subscribe((event) => {
      if (event.type === 'acquired' || event.type === 'released')
        steps.push(`${event.type} ${event.key}`);
    });
    return { app, steps };
  }

  const defineLedger = () => {
    class Ledger {
      readonly bound = this.above.bind(this);

      @Transactional()
      @DistributedLock({ key: 'a' })
      async above() {}

      @DistributedLock({ key: 'a' })
      @Transactional()
      async below() {}

      @DistributedLock({ key: 'b' })
      @Transactional()
      @DistributedLock({ key: 'a' })
      async between() {}

      @Transactional()
      @DistributedLock({ key: ([depth]) => depth })
      async recurse(depth: number): Promise<void> {
        if (depth > 0) await this.recurse(depth - 1);
      }
    }
    return Ledger;
  };
  const ENCLOSED = ['acquired a', 'begin', 'commit', 'released a'];

  it.each(['above', 'below', 'bound'] as const)(
    'commits before the one release: %s',
    async (method) => {
      const Ledger = defineLedger();
      const { app, steps } = await start({ providers: [Ledger] });
      await app.get(Ledger)[method]();
      expect(steps).toEqual(ENCLOSED);
    },
  );

  it('does so for a method that a factory or a lazy module provides', async () => {
    const [Made, Lazy] = [defineLedger(), defineLedger()];
    @Module({ providers: [Lazy] })
    class LazyModule {}
    const { app, steps } = await start({
      providers: [{ provide: Made, useFactory: () => new Made() }],
    });
    await app.get(Made).bound();
    await (await app.get(LazyModuleLoader).load(() => LazyModule)).get(Lazy).above();
    expect(steps).toEqual([...ENCLOSED, ...ENCLOSED]);
  });

  it('takes stacked locks top first, both outside the transaction', async () => {
    const Ledger = defineLedger();
    const { app, steps } = await start({ providers: [Ledger] });
    await app.get(Ledger).between();
    expect(steps).toEqual(['acquired b', ...ENCLOSED, 'released b']);
  });

  it('takes the lock of each level of a recursion', async () => {
    const Ledger = defineLedger();
    const { app, steps } = await start({ providers: [Ledger] });
    await app.get(Ledger).recurse(1);
    expect(steps).toEqual([
      'acquired 1',
      'begin',
      'acquired 0',
      'released 0',
      'commit',
      'released 1',
    ]);
  });

  it('still locks, once, through a reference that was bound as the class was defined', async () => {
    const early = new (defineLedger())();
    const { steps } = await start({ providers: [{ provide: 'early', useValue: early }] });
    await early.bound();
    expect(steps.filter((step) => step.endsWith(' a'))).toEqual(['acquired a', 'released a']);
  });
});

it('takes one lock for all the attempts of a retrying decorator above it', async () => {
  const Retry: MethodDecorator = (_target, _property, descriptor: PropertyDescriptor) => {
    const method = descriptor.value as () => Promise<unknown>;
    descriptor.value = function (this: unknown) {
      return method.call(this).catch(() => method.call(this));
    };
  };
  class Flaky {
    attempts = 0;

    @Retry
    @DistributedLock({ key: 'flaky', reentrant: false, wait: 0 })
    async run() {
      if (++this.attempts === 1) throw new Error('once');
      return this.attempts;
    }
  }
  const { app, events } = await startApp({ store: new MemoryLockStore() }, { providers: [Flaky] });
  expect(await app.get(Flaky).run()).toBe(2);
  expect(events.filter(({ type }) => type === 'requested')).toHaveLength(1);
});

it('keeps the lock until the method ends, when a decorator above it does not wait', async () => {
  const Detached: MethodDecorator = (_target, _property, descriptor: PropertyDescriptor) => {
    const method = descriptor.value as () => Promise<unknown>;
    descriptor.value = function (this: unknown) {
      void method.call(this);
    };
  };
  const [started, done] = [gate(), gate()];
  class Mailer {
    @Detached
    @DistributedLock({ key: 'mail' })
    async send() {
      started.open();
      await done.opened;
    }
  }
  const { app, locks } = await startApp({ store: new MemoryLockStore() }, { providers: [Mailer] });
  const sending = app.get(Mailer).send();
  await started.opened;
  await expect(locks.acquire('mail', { wait: 50 })).rejects.toMatchObject({ code: 'LOCK_BUSY' });
  done.open();
  await sending;
  expect(await locks.tryAcquire('mail')).not.toBeNull();
});
