import { messageOf } from '../../core/errors.js';
import { asStoreError, StoreError } from '../../core/store-error.js';
import type { LockMode, StoreContext, StoredHolder } from '../../core/store.js';
import type { Database } from './database.js';
import { KeyView } from './key-view.js';
import { FLOOR, fromHex } from './rows.js';
import type { Row, RowId, Write } from './rows.js';
import type { Statements } from './statements.js';

export type DescribedRow = Row & Required<Omit<StoredHolder, 'token'>>;

/** The table of claims. It is set up before its first use, however late that turns out to be. */
export class ClaimTable {
  readonly database: Database;
  readonly #sql: Statements;
  readonly #mayCreate: boolean;
  readonly #context: StoreContext;
  #ready: Promise<void> | undefined;

  constructor(database: Database, sql: Statements, mayCreate: boolean, context: StoreContext) {
    this.database = database;
    this.#sql = sql;
    this.#mayCreate = mayCreate;
    this.#context = context;
  }

  ready(): Promise<void> {
    return (this.#ready ??= this.#setUp().catch((cause: unknown) => {
      this.#ready = undefined;
      const kind = asStoreError(cause)?.kind;
      throw kind ? new StoreError(kind, messageOf(cause), { cause, unsent: true }) : cause;
    }));
  }

  async write(writes: readonly Write[]): Promise<void> {
    await this.#query(this.#sql.write(writes));
  }

  async read(keys: readonly string[]): Promise<Map<string, KeyView>> {
    const found = await this.#query(this.#sql.read(keys));
    const rows = new Map([FLOOR.key, ...keys].map((key) => [key, [] as Row[]]));
    for (const row of found.map(toRow)) rows.get(row.key)!.push(row);
    const floor = rows.get(FLOOR.key)![0]?.token ?? 0;
    const now = found[0] ? clockOf(found[0]) : 0;
    return new Map(keys.map((key) => [key, new KeyView(rows.get(key)!, floor, now)]));
  }

  async describe(key: string): Promise<DescribedRow[]> {
    return (await this.#query(this.#sql.describe(key))).map((values) => {
      const [row, now] = [toRow(values), clockOf(values)];
      const [owner, since] = values.slice(-2);
      return {
        ...row,
        owner: fromHex(String(owner)),
        age: Math.round((now - Number(since)) / 1000),
        expiresIn: Math.round((row.expiresAt - now) / 1000),
      };
    });
  }

  async heldKeys(prefix: string, after: string, limit: number): Promise<string[]> {
    return (await this.#query(this.#sql.heldKeys(prefix, after, limit))).map(String);
  }

  async leftovers(age: number, limit: number): Promise<Row[]> {
    return (await this.#query(this.#sql.leftovers(age, limit))).map(toRow);
  }

  /** The floor rises first, so no reader misses both a row and its token. */
  async remove(rows: readonly (RowId & { token: number })[]): Promise<void> {
    const token = Math.max(...rows.map((row) => row.token));
    await this.write([{ ...FLOOR, action: 'hold', token }]);
    await this.#query(this.#sql.remove(rows, token));
  }

  async #query(sql: string): Promise<unknown[][]> {
    await this.ready();
    try {
      return await this.database.query(sql);
    } catch (cause) {
      if (this.database.faultOf(cause) !== 'noTable') throw cause;
      this.#ready = undefined;
      throw new StoreError('unsettled', messageOf(cause), { cause, unsent: true });
    }
  }

  /** Looks before it creates, because even `IF NOT EXISTS` needs the right to create. */
  async #setUp(): Promise<void> {
    const { database } = this;
    try {
      await database.query(this.#sql.probe);
    } catch (error) {
      if (!this.#mayCreate || database.faultOf(error) !== 'noTable') throw error;
      await database.query(this.#sql.create);
    }
    for (const [warning] of await database.query(this.#sql.durabilityCheck)) {
      this.#context.warn(`${String(warning)}, so a crash can lose locks that are held`);
    }
  }
}

/** A caller's pool may be set to give a `bigint` column as text, a number or a bigint. */
function toRow([key, id, mode, place, held, token, expiresAt]: unknown[]): Row {
  return {
    key: String(key),
    id: String(id),
    mode: String(mode) as LockMode,
    place: Number(place),
    held: Number(held) === 1,
    token: Number(token),
    expiresAt: Number(expiresAt),
  };
}

function clockOf(values: unknown[]): number {
  return Number(values[7]);
}
