import { afterAll, afterEach, beforeAll } from '@jest/globals';
import { describeWith } from './describe-with.js';
import { SQL_DATABASES } from './sql-databases.js';
import type { AnyPool, SqlDatabase, SqlServer } from './sql-databases.js';
import { TcpProxy } from './tcp-proxy.js';

/** One database's server, and what a test opens on it. */
export class SqlSite {
  server!: SqlServer;
  readonly #cleanUps: (() => Promise<unknown>)[] = [];

  constructor(readonly database: SqlDatabase) {}

  get isPostgres() {
    return this.database.name === 'postgres';
  }

  /** The server's URL with some parts replaced. */
  urlWith(parts: Partial<Pick<URL, 'port' | 'username' | 'password' | 'search'>>) {
    return Object.assign(new URL(this.server.url), parts).href;
  }

  async proxy() {
    const proxy = await TcpProxy.start(this.server.port);
    this.#cleanUps.push(() => proxy.stop());
    return { proxy, url: this.urlWith({ port: String(proxy.port) }) };
  }

  pool(size: number, url = this.server.url): AnyPool {
    const pool = this.database.pool(url, size);
    this.#cleanUps.push(() => pool.end());
    return pool;
  }

  async count(from: string) {
    const [row] = await this.server.query<{ n: unknown }>(`SELECT count(*) AS n FROM ${from}`);
    return Number(row!.n);
  }

  async cleanUp() {
    for (const cleanUp of this.#cleanUps.splice(0)) await cleanUp();
  }
}

/** Declares the suite once for each of PostgreSQL, MySQL and MariaDB. */
export function onSqlDatabases(title: string, suite: (site: SqlSite) => void) {
  for (const database of SQL_DATABASES) {
    describeWith([database.name], `${title} on ${database.name}`, () => {
      const site = new SqlSite(database);
      beforeAll(async () => void (site.server = await database.start()), 120_000);
      afterEach(() => site.cleanUp());
      afterAll(() => site.server.stop());
      suite(site);
    });
  }
}
