import { mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { PGlite, types } from '@electric-sql/pglite';
import { Database } from '../database/database.js';
import type { Transaction } from '../database/database.js';
import type { Cleanups } from './processes.js';

/** PGlite: PostgreSQL inside this process, with a single connection. */
export class EmbeddedDatabase extends Database {
  readonly #pglite: PGlite;
  #lastTurn: Promise<unknown> = Promise.resolve();

  private constructor(pglite: PGlite) {
    super();
    this.#pglite = pglite;
  }

  static async open(folder: string, cleanups: Cleanups): Promise<EmbeddedDatabase> {
    await claim(folder, cleanups);
    const pglite = await PGlite.create(join(folder, 'pglite'), {
      parsers: { [types.INT8]: Number },
    });
    const database = new EmbeddedDatabase(pglite);
    cleanups.push(() => database.#inTurn(() => pglite.close()));
    return database;
  }

  query<Row>(text: string, values?: unknown[]): Promise<Row[]> {
    return this.#inTurn(async () => (await this.#pglite.query<Row>(text, values)).rows);
  }

  transaction<Result>(work: (tx: Transaction) => Promise<Result>): Promise<Result> {
    return this.#inTurn(() =>
      this.#pglite.transaction((tx) =>
        work({
          query: async <Row>(text: string, values?: unknown[]) =>
            (await tx.query<Row>(text, values)).rows,
          script: (text) => tx.exec(text),
        }),
      ),
    );
  }

  /** The instances share it, so it stays open until the demo ends. */
  close(): Promise<void> {
    return Promise.resolve();
  }

  /** PGlite never yields by itself, so a burst of queries would keep the watchdog from running. */
  #inTurn<Result>(work: () => Promise<Result>): Promise<Result> {
    const result = this.#lastTurn.then(() => setImmediate()).then(work);
    this.#lastTurn = result.catch(() => undefined);
    return result;
  }
}

/** Two processes on one PGlite folder would corrupt it, and PGlite does not check. */
async function claim(folder: string, cleanups: Cleanups): Promise<void> {
  const file = join(folder, 'demo.pid');
  await mkdir(folder, { recursive: true });
  const owner = Number(await readFile(file, 'utf8').catch(() => 0));
  if (owner && isRunning(owner)) {
    throw new Error(`process ${owner} is using ${folder}. If that is no demo, delete ${file}`);
  }
  if (owner) await rm(file);
  await writeFile(file, String(process.pid), { flag: 'wx' });
  cleanups.push(() => rm(file, { force: true }));
}

function isRunning(pid: number): boolean {
  try {
    return pid !== process.pid && process.kill(pid, 0);
  } catch {
    return false;
  }
}
