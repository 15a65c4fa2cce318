import { ConsulLockStore } from 'nest-distributed-lock/consul';
import { EtcdLockStore } from 'nest-distributed-lock/etcd';
import { ZooKeeperLockStore } from 'nest-distributed-lock/zookeeper';

export interface Args {
  kind: 'etcd' | 'zookeeper' | 'consul';
  ports: number[];
}

export const consensusAt = (kind: Args['kind'], ...ports: number[]) => ({
  factory: import.meta.url,
  args: { kind, ports },
});

export default function createStore({ kind, ports }: Args) {
  const servers = ports.map((port) => `127.0.0.1:${port}`).join(',');
  if (kind === 'etcd') return new EtcdLockStore({ etcd: servers });
  if (kind === 'consul') return new ConsulLockStore({ consul: servers });
  return new ZooKeeperLockStore({ zookeeper: servers });
}
