import { createRequire } from 'node:module';
import { Module } from '@nestjs/common';
import type { DynamicModule, Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Cluster, Redis } from 'ioredis';
import type { ClusterNode } from 'ioredis';
import { PATIENCE, RETRY_DELAY, TTL } from './contender.js';
import type { Locker } from './contender.js';

// Each peer is loaded only in its own process, so that none pays for another's hooks.

interface Config {
  url: string;
  pipelined: boolean;
}

const ATTEMPTS = PATIENCE / RETRY_DELAY;
const REDLOCK_SETTINGS = { retryCount: ATTEMPTS, retryDelay: RETRY_DELAY, retryJitter: 0 };

const connect = ({ url, pipelined }: Config) => new Redis(url, { enableAutoPipelining: pipelined });

async function provide<Service>(lockModule: DynamicModule, service: Type<Service>) {
  @Module({ imports: [lockModule], providers: [service] })
  class App {}
  return (await NestFactory.createApplicationContext(App, { logger: false })).get(service);
}

export async function redisSemaphore(
  config: Config & { cluster?: ClusterNode[] },
): Promise<Locker> {
  const { Mutex } = await import('redis-semaphore');
  const { cluster, pipelined: enableAutoPipelining } = config;
  const redis = cluster ? new Cluster(cluster, { enableAutoPipelining }) : connect(config);
  const options = { lockTimeout: TTL, acquireTimeout: PATIENCE, retryInterval: RETRY_DELAY };
  return async (key, body) => {
    const mutex = new Mutex(redis, key, options);
    await mutex.acquire();
    await body();
    await mutex.release();
  };
}

async function verrouOn(store: { factory: () => unknown }): Promise<Locker> {
  const { LockFactory } = await import('@verrou/core');
  const retry = { attempts: ATTEMPTS, delay: RETRY_DELAY };
  const factory = new LockFactory(store.factory() as never, { retry });
  return (key, body) => factory.createLock(key, TTL).run(body as () => Promise<unknown>);
}

export async function verrou(config: Config) {
  const { redisStore } = await import('@verrou/core/drivers/redis');
  return verrouOn(redisStore({ connection: connect(config) }));
}

export async function verrouSql({ client, url }: { client: string; url: string }) {
  const { knexStore } = await import('@verrou/core/drivers/knex');
  const { default: knex } = await import('knex');
  return verrouOn(
    knexStore({ connection: knex({ client, connection: url, pool: { min: 10, max: 10 } }) }),
  );
}

export async function sesamecare(config: Config & { urls?: string[] }): Promise<Locker> {
  const { Redlock } = await import('@sesamecare-oss/redlock');
  const clients = (config.urls ?? [config.url]).map((url) => connect({ ...config, url }));
  const redlock = new Redlock(clients, REDLOCK_SETTINGS);
  return async (key, body) => {
    const lock = await redlock.acquire([key], TTL);
    await body();
    await lock.release();
  };
}

export async function redlockUniversal(config: Config): Promise<Locker> {
  const { createLock, IoredisAdapter } = await import('redlock-universal');
  const adapter = new IoredisAdapter(connect(config));
  const options = { adapter, ttl: TTL, retryAttempts: ATTEMPTS, retryDelay: RETRY_DELAY };
  return async (key, body) => {
    const lock = createLock({ ...options, key, performance: 'lean' });
    const handle = await lock.acquire();
    await body();
    await lock.release(handle);
  };
}

export async function murlock({ url }: Config): Promise<Locker> {
  const { MurLock, MurLockModule } = await import('murlock');
  class Service {
    @MurLock(TTL, '0')
    async run(_key: string, body: () => unknown) {
      return body();
    }
  }
  const options = { wait: RETRY_DELAY, maxAttempts: ATTEMPTS, blocking: true };
  const lockModule = MurLockModule.forRoot({
    ...options,
    redisOptions: { url },
    logLevel: 'error',
  });
  const service = await provide(lockModule, Service);
  return (key, body) => service.run(key, body);
}

export async function nestRedlock(config: Config): Promise<Locker> {
  // Its ES module build has imports that Node cannot resolve.
  const { Redlock, RedlockModule } = createRequire(import.meta.url)(
    '@anchan828/nest-redlock',
  ) as typeof import('@anchan828/nest-redlock');
  class Service {
    @Redlock((_self: unknown, key: string) => key, TTL)
    async run(_key: string, body: () => unknown) {
      return body();
    }
  }
  const lockModule = RedlockModule.register({
    clients: [connect(config)],
    settings: REDLOCK_SETTINGS,
  });
  const service = await provide(lockModule, Service);
  return (key, body) => service.run(key, body);
}

export async function etcd3({ url }: { url: string }): Promise<Locker> {
  const { Etcd3 } = await import('etcd3');
  const client = new Etcd3({ hosts: url });
  return (key, body) =>
    client
      .lock(key)
      .ttl(TTL / 1000)
      .do(body);
}
