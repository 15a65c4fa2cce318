import { Cluster } from 'ioredis';
import type { ClusterNode, ClusterOptions } from 'ioredis';
import { RedisLockStore } from 'nest-distributed-lock';
import type { RedisLockStoreOptions } from 'nest-distributed-lock';
import { RedlockStore } from 'nest-distributed-lock/redlock';

type Args = Omit<RedisLockStoreOptions, 'redis'> &
  (
    | Pick<RedisLockStoreOptions, 'redis'>
    | { cluster: ClusterNode[]; clusterOptions?: ClusterOptions }
    | { nodes: string[] }
  );

export const redisStore = (args: Args) => ({ factory: import.meta.url, args });

export const redisAt = (port: number) => redisStore({ redis: { host: '127.0.0.1', port } });

export default function createStore(args: Args) {
  if ('nodes' in args) return new RedlockStore(args);
  if ('redis' in args) return new RedisLockStore(args);
  const { cluster, clusterOptions, ...safety } = args;
  const redis = new Cluster(cluster, { ...clusterOptions, lazyConnect: true });
  return new RedisLockStore({ redis, ...safety });
}
