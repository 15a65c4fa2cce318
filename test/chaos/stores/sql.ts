import { MysqlLockStore } from 'nest-distributed-lock/mysql';
import { PostgresLockStore } from 'nest-distributed-lock/postgres';

interface Args {
  kind: 'postgres' | 'mysql' | 'mariadb';
  port: number;
}

/** A store on a `PostgresServer` or a `MysqlServer`. */
export const sqlAt = (kind: Args['kind'], port: number) => ({
  factory: import.meta.url,
  args: { kind, port },
});

export default function createStore({ kind, port }: Args) {
  return kind === 'postgres'
    ? new PostgresLockStore({ postgres: `postgres://postgres@127.0.0.1:${port}/postgres` })
    : new MysqlLockStore({ mysql: `mysql://root@127.0.0.1:${port}/test` });
}
