import { ConfigurableModuleBuilder, Global, Inject, Module } from '@nestjs/common';
import type { OnApplicationShutdown, OnModuleInit } from '@nestjs/common';
import { APP_INTERCEPTOR, DiscoveryModule, DiscoveryService } from '@nestjs/core';
import type { Engine } from '../core/engine.js';
import { liveApps } from './app-registry.js';
import { DistributedLockInterceptor } from './distributed-lock.interceptor.js';
import { adoptInstances, prepareClasses } from './lock-discovery.js';
import { LockErrorInterceptor } from './lock-error.interceptor.js';
import { LockService } from './lock.service.js';
import { createEngine } from './module-options.js';
import type { RedisLockModuleOptions } from './module-options.js';
import { LOCK_ENGINE, LOCK_INTERCEPTOR, LOCK_OPTIONS, LOCK_SERVICE } from './tokens.js';

const { ConfigurableModuleClass } = new ConfigurableModuleBuilder<RedisLockModuleOptions>({
  optionsInjectionToken: LOCK_OPTIONS,
})
  .setClassMethodName('forRoot')
  .build();

/** Import it once, with `forRoot` or `forRootAsync`. It is global. */
@Global()
@Module({
  imports: [DiscoveryModule],
  providers: [
    { provide: LOCK_ENGINE, inject: [LOCK_OPTIONS], useFactory: createEngine },
    DistributedLockInterceptor,
    {
      // Whatever can take a lock depends on this, so the stores are open by then.
      provide: LOCK_INTERCEPTOR,
      inject: [LOCK_ENGINE, DistributedLockInterceptor, DiscoveryService],
      useFactory: async (
        engine: Engine,
        app: DistributedLockInterceptor,
        found: DiscoveryService,
      ) => {
        prepareClasses(found, app);
        await engine.open();
        liveApps.add(app);
        return app;
      },
    },
    {
      provide: LockService,
      inject: [LOCK_ENGINE, LOCK_INTERCEPTOR],
      useFactory: (engine: Engine) => new LockService(engine),
    },
    { provide: LOCK_SERVICE, useExisting: LockService },
    { provide: APP_INTERCEPTOR, useClass: LockErrorInterceptor },
  ],
  exports: [LockService, LOCK_SERVICE, DistributedLockInterceptor, LOCK_INTERCEPTOR],
})
export class RedisLockModule
  extends ConfigurableModuleClass
  implements OnModuleInit, OnApplicationShutdown
{
  readonly #engine: Engine;
  readonly #app: DistributedLockInterceptor;
  readonly #discovery: DiscoveryService;

  constructor(
    @Inject(LOCK_ENGINE) engine: Engine,
    @Inject(LOCK_INTERCEPTOR) app: DistributedLockInterceptor,
    @Inject(DiscoveryService) discovery: DiscoveryService,
  ) {
    super();
    this.#engine = engine;
    this.#app = app;
    this.#discovery = discovery;
  }

  onModuleInit(): void {
    adoptInstances(this.#discovery, this.#app);
  }

  async onApplicationShutdown(): Promise<void> {
    await this.#engine.close();
    liveApps.delete(this.#app);
  }
}
