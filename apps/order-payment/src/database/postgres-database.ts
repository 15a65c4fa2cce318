import { Logger } from '@nestjs/common';
import pg from 'pg';
import { Database } from './database.js';
import type { Transaction } from './database.js';

const TIMEOUT = 15_000;

export class PostgresDatabase extends Database {
  readonly #pool: pg.Pool;

  constructor(url: string) {
    super();
    const logger = new Logger(PostgresDatabase.name);
    const types = new pg.TypeOverrides();
    types.setTypeParser(pg.types.builtins.INT8, Number);
    this.#pool = new pg.Pool({
      connectionString: url,
      types,
      // The watchdog would keep a lock for as long as a query hung.
      connectionTimeoutMillis: TIMEOUT,
      statement_timeout: TIMEOUT,
      query_timeout: 2 * TIMEOUT,
      // A frozen instance must give up its row locks, as it does its leases.
      idle_in_transaction_session_timeout: TIMEOUT,
    });
    // Without both listeners, a dropped connection would end the process.
    this.#pool.on('connect', (client) => client.on('error', (error) => logger.warn(error.message)));
    this.#pool.on('error', () => undefined);
  }

  async query<Row>(text: string, values?: unknown[]): Promise<Row[]> {
    return (await this.#pool.query(text, values)).rows as Row[];
  }

  async transaction<Result>(work: (tx: Transaction) => Promise<Result>): Promise<Result> {
    const client = await this.#pool.connect();
    let broken = false;
    try {
      await client.query('BEGIN');
      const result = await work({
        query: async <Row>(text: string, values?: unknown[]) =>
          (await client.query(text, values)).rows as Row[],
        script: (text) => client.query(text),
      });
      await client.query('COMMIT');
      return result;
    } catch (error) {
      await client.query('ROLLBACK').catch(() => (broken = true));
      throw error;
    } finally {
      client.release(broken);
    }
  }

  close(): Promise<void> {
    return this.#pool.end();
  }
}
