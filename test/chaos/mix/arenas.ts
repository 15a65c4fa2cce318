import { setTimeout as sleep } from 'node:timers/promises';
import { RedisServer } from '../../support/redis-server.js';
import { ClusterRedis, IndependentRedis, ReplicatedRedis } from '../../support/redis-topologies.js';
import { HOST } from '../../support/server-process.js';
import type { TcpProxy } from '../../support/tcp-proxy.js';
import type { Experiment } from '../harness/experiment.js';
import type { StoreSpec } from '../harness/store-spec.js';
import { redisAt, redisStore } from '../stores/redis.js';
import type { Random } from './random.js';

export type Fault = (random: Random) => Promise<unknown>;

/** A topology, and the faults that its servers can suffer. */
export interface Arena {
  /** A store for one instance, and the proxies that only this instance goes through. */
  route(): Promise<{ store: StoreSpec; proxies: TcpProxy[] }>;
  faults: Record<string, Fault>;
  /** Whether the store has read locks and fair ones. */
  queues: boolean;
}

function serverFaults(servers: RedisServer[]): Record<string, Fault> {
  return {
    'flush scripts': (random) => random.pick(servers).call('script', 'flush'),
    'drop subscribers': (random) => random.pick(servers).call('client', 'kill', 'type', 'pubsub'),
    async 'freeze a server'(random) {
      const server = random.pick(servers);
      server.freeze();
      await sleep(random.between(100, 2500));
      server.thaw();
    },
  };
}

/** A proxy for each address, and the map that has ioredis use it. */
async function detour(x: Experiment, ports: number[]) {
  const proxies = await Promise.all(ports.map((port) => x.proxy(port)));
  const entries = proxies.map(
    ({ port, targetPort }) => [`${HOST}:${targetPort}`, { host: HOST, port }] as const,
  );
  return { proxies, natMap: Object.fromEntries(entries) };
}

export const ARENAS = {
  async single(x: Experiment): Promise<Arena> {
    const server = await x.own(RedisServer.start());
    return {
      queues: true,
      async route() {
        const proxy = await x.proxy(server.port);
        return { store: redisAt(proxy.port), proxies: [proxy] };
      },
      faults: {
        ...serverFaults([server]),
        'restart empty': () => server.restart().then(() => sleep(x.ttl)),
      },
    };
  },

  async sentinel(x: Experiment): Promise<Arena> {
    const group = await x.own(ReplicatedRedis.start({ sentinels: 3 }));
    const servers = [group.primary, ...group.replicas];
    return {
      queues: true,
      async route() {
        const { proxies, natMap } = await detour(x, [
          group.gate.port,
          ...servers.map(({ port }) => port),
        ]);
        return { store: redisStore({ redis: { ...group.sentinelOptions, natMap } }), proxies };
      },
      faults: {
        ...serverFaults(servers),
        'fail over': (random) =>
          random.pick(group.sentinels).call('sentinel', 'failover', 'main').catch(String),
      },
    };
  },

  async cluster(x: Experiment): Promise<Arena> {
    const cluster = await x.own(ClusterRedis.start({ replicas: 1, proxied: false }));
    const servers = cluster.members.map(({ server }) => server);
    return {
      queues: true,
      async route() {
        const { proxies, natMap } = await detour(
          x,
          servers.map(({ port }) => port),
        );
        const seeds = Object.values(natMap);
        return { store: redisStore({ cluster: seeds, clusterOptions: { natMap } }), proxies };
      },
      faults: {
        ...serverFaults(servers),
        // A primary refuses this, which makes it a fault that sometimes does not happen.
        'fail over': (random) => random.pick(servers).call('cluster', 'failover').catch(String),
      },
    };
  },

  async redlock(x: Experiment): Promise<Arena> {
    const { servers } = await x.own(IndependentRedis.start(5));
    return {
      queues: false,
      async route() {
        const { proxies, natMap } = await detour(
          x,
          servers.map(({ port }) => port),
        );
        const nodes = Object.values(natMap).map(({ port }) => `redis://${HOST}:${port}`);
        return { store: redisStore({ nodes }), proxies };
      },
      faults: {
        ...serverFaults(servers),
        'restart a node empty': (random) =>
          random
            .pick(servers)
            .restart()
            .then(() => sleep(x.ttl)),
      },
    };
  },
};

export type ArenaName = keyof typeof ARENAS;
