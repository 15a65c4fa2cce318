import { consensusAt } from '../../chaos/stores/consensus.js';
import type { StoreSpec } from '../../chaos/harness/store-spec.js';
import { redisAt, redisStore } from '../../chaos/stores/redis.js';
import { sqlAt } from '../../chaos/stores/sql.js';
import { ConsulServer } from '../../support/consul-server.js';
import { EtcdServer } from '../../support/etcd-server.js';
import { MysqlServer } from '../../support/mysql-server.js';
import { PostgresServer } from '../../support/postgres-server.js';
import { RedisServer } from '../../support/redis-server.js';
import {
  ClusterRedis,
  IndependentRedis,
  ReplicatedRedis,
  untilReplicated,
} from '../../support/redis-topologies.js';
import { HOST } from '../../support/server-process.js';
import { ZooKeeperServer } from '../../support/zookeeper-server.js';
import type { Contender } from '../contenders/contender.js';
import { table, times, withSpread } from '../format.js';
import { race } from '../race.js';
import { WORKLOADS } from '../workloads.js';
import { ours, peer } from './suite.js';
import type { Suite } from './suite.js';

interface Entry {
  servers: { stop(): Promise<unknown> };
  store: StoreSpec;
  rivals?: Contender[];
}

const verrou = (client: string, url: string) => [
  peer('@verrou/core', 'verrouSql', { client, url }),
];

async function mysql(flavour: 'mysql' | 'mariadb'): Promise<Entry> {
  const servers = await MysqlServer.start(flavour);
  const url = `mysql://root@${HOST}:${servers.port}/test`;
  return { servers, store: sqlAt(flavour, servers.port), rivals: verrou('mysql2', url) };
}

async function redlock(deadNodes: number): Promise<Entry> {
  const servers = await IndependentRedis.start(5);
  const { urls } = servers;
  for (const server of servers.servers.slice(0, deadNodes)) await server.kill();
  const rivals = [false, true].map((pipelined) =>
    peer('@sesamecare-oss/redlock', 'sesamecare', { urls, pipelined }),
  );
  return { servers, store: redisStore({ nodes: urls }), rivals: deadNodes ? [] : rivals };
}

const STORES: Record<string, () => Promise<Entry>> = {
  async Redis() {
    const servers = await RedisServer.start();
    return { servers, store: redisAt(servers.port) };
  },
  async 'Redis with a replica'() {
    const servers = await ReplicatedRedis.start();
    // Past the tests' proxy, which would add its own delay.
    await servers.replicas[0]!.call('replicaof', HOST, servers.primary.port);
    await untilReplicated(servers.primary, 1);
    return { servers, store: redisAt(servers.primary.port) };
  },
  async 'Redis Cluster of 3'() {
    const servers = await ClusterRedis.start({ proxied: false });
    const rivals = [false, true].map((pipelined) =>
      peer('redis-semaphore', 'redisSemaphore', { cluster: servers.seeds, pipelined }),
    );
    return { servers, store: redisStore({ cluster: servers.seeds }), rivals };
  },
  'Redlock of 5': () => redlock(0),
  'Redlock of 5, 2 dead': () => redlock(2),
  async PostgreSQL() {
    const servers = await PostgresServer.start();
    return { servers, store: sqlAt('postgres', servers.port), rivals: verrou('pg', servers.url) };
  },
  MySQL: () => mysql('mysql'),
  MariaDB: () => mysql('mariadb'),
  async etcd() {
    const servers = await EtcdServer.start();
    const rivals = [peer('etcd3', 'etcd3', { url: `http://${HOST}:${servers.port}` })];
    return { servers, store: consensusAt('etcd', servers.port), rivals };
  },
  async ZooKeeper() {
    const servers = await ZooKeeperServer.start();
    return { servers, store: consensusAt('zookeeper', servers.port) };
  },
  async Consul() {
    const servers = await ConsulServer.start();
    return { servers, store: consensusAt('consul', servers.port) };
  },
};

export const storesSuite: Suite = async ({ pace, wanted }) => {
  const rows = [];
  for (const [title, start] of Object.entries(STORES).filter(([name]) => wanted(name))) {
    const { servers, store, rivals = [] } = await start();
    const us = ours(title, 'decorator', { store });
    const cells = [title, rivals[0]?.label ?? ''];
    try {
      for (const name of ['serial', 'many', 'hot'] as const) {
        // Not every peer can wait for a lock, so `hot` has none.
        const [own, ...others] = await race(
          WORKLOADS[name],
          name === 'hot' ? [us] : [us, ...rivals],
          pace,
        );
        const best = Math.max(...others.map(({ rate }) => rate.median));
        cells.push(
          withSpread(own!.rate) + (best > 0 ? ` (**${times(own!.rate.median / best)}**)` : ''),
        );
      }
    } finally {
      await servers.stop();
    }
    rows.push(cells);
  }
  return {
    tables: { stores: table(['Calls per second', 'Peer', '`serial`', '`many`', '`hot`'], rows) },
  };
};
