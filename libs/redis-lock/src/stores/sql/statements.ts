import type { Dialect } from './dialect.js';
import { byPrimaryKey, FLOOR, LOST, RELEASED } from './rows.js';
import type { RowId, Write } from './rows.js';

const COLUMNS =
  'lock_key, claim_id, owner, mode, place, held, token, since, expires_at, action, lease_ms';

/** The text of every statement on one table. */
export class Statements {
  readonly probe: string;
  readonly create: string;
  readonly durabilityCheck: string;
  readonly #dialect: Dialect;
  readonly #table: string;
  readonly #onConflict: string;
  readonly #rowColumns: string;

  constructor(dialect: Dialect, table: string) {
    this.#dialect = dialect;
    this.#table = table;
    this.probe = `SELECT ${COLUMNS} FROM ${table} LIMIT 0`;
    this.create = dialect.create(table);
    this.durabilityCheck = dialect.durabilityCheck;
    this.#onConflict = `${dialect.onConflict} ${assignments(dialect, table)}`;
    const ids = `${dialect.hexOf('lock_key')}, ${dialect.hexOf('claim_id')}`;
    this.#rowColumns = `${ids}, mode, place, held, token, expires_at, ${dialect.now}`;
  }

  /** One upsert serves every action, so a batch is one commit and locks only the rows it names. */
  write(writes: readonly Write[]): string {
    const values = writes.toSorted(byPrimaryKey).map((write) => this.#values(write));
    return `INSERT INTO ${this.#table} (${COLUMNS}) VALUES ${values.join()} ${this.#onConflict}`;
  }

  /** The rows of these keys and the floor, in one snapshot. */
  read(keys: readonly string[]): string {
    const list = [FLOOR.key, ...keys].map((key) => this.#dialect.bytes(key)).join();
    return `SELECT ${this.#rowColumns} FROM ${this.#table} WHERE lock_key IN (${list})`;
  }

  /** The live rows of a key, with two more columns: the owner and `since`. */
  describe(key: string): string {
    const dialect = this.#dialect;
    return `SELECT ${this.#rowColumns}, ${dialect.hexOf('owner')}, since FROM ${this.#table}
      WHERE lock_key = ${dialect.bytes(key)} AND expires_at > ${dialect.now}`;
  }

  heldKeys(prefix: string, after: string, limit: number): string {
    const dialect = this.#dialect;
    // No UTF-8 text has the byte ff.
    return `SELECT ${dialect.hexOf('lock_key')} FROM ${this.#table}
      WHERE lock_key BETWEEN ${dialect.bytes(prefix)} AND ${dialect.bytes(`${prefix}ff`)}
        AND lock_key > ${dialect.bytes(after)}
        AND expires_at > ${dialect.now} AND (held = 1 OR place = 0)
      GROUP BY lock_key ORDER BY lock_key LIMIT ${limit}`;
  }

  /** Rows with no lease left, of claims at least `age` milliseconds old. */
  leftovers(age: number, limit: number): string {
    const dialect = this.#dialect;
    return `SELECT ${this.#rowColumns} FROM ${this.#table}
      WHERE lock_key > ${dialect.bytes(FLOOR.key)} AND expires_at <= ${dialect.now}
        AND ABS(${dialect.now} - since) >= ${age * 1000} LIMIT ${limit}`;
  }

  /** Spares a row that has been renewed, or given a token above the floor, since it was seen. */
  remove(rows: readonly RowId[], floor: number): string {
    const condition = `expires_at <= ${this.#dialect.now} AND token <= ${floor}`;
    return this.#dialect.remove(this.#table, rows, condition);
  }

  #values(write: Write): string {
    const dialect = this.#dialect;
    const { now } = dialect;
    const { action, lease = 0, place = 0, token = 0, mode = 'write', owner = '' } = write;
    const names = [write.key, write.id, owner].map((hex) => dialect.bytes(hex)).join();
    const term =
      action === 'enter' ? `${now},${now},${now}+${lease * 1000}` : `${token},${now},${LOST}`;
    return `(${names},'${mode}',${place},0,${term},'${action}',${lease})`;
  }
}

/**
 * MySQL lets an assignment see those before it and PostgreSQL does not, so each one here comes
 * before any change to the columns that it reads.
 */
function assignments(dialect: Dialect, table: string): string {
  const { now } = dialect;
  const action = dialect.offered('action');
  const leaseMs = dialect.offered('lease_ms');
  const leaseEnd = `${now} + ${leaseMs} * 1000`;
  const [expiresAt, held] = [`${table}.expires_at`, `${table}.held`];
  const released = `${table}.action = 'release'`;
  return `
    expires_at = CASE
      WHEN ${expiresAt} <= ${LOST} THEN ${expiresAt}
      WHEN ${expiresAt} <= ${now} OR ${action} = 'evict' THEN ${LOST}
      WHEN ${action} = 'release' AND ${leaseMs} = 0 THEN ${RELEASED}
      WHEN ${action} = 'release' THEN ${leaseEnd}
      WHEN ${released} THEN ${expiresAt}
      WHEN ${action} = 'wait' AND ${held} = 0 THEN ${leaseEnd}
      WHEN ${action} IN ('hold', 'renew') THEN GREATEST(${expiresAt}, ${leaseEnd})
      ELSE ${expiresAt} END,
    place = CASE WHEN ${table}.place = 0 THEN ${dialect.offered('place')} ELSE ${table}.place END,
    token = CASE WHEN ${action} = 'hold'
      THEN GREATEST(${table}.token, ${dialect.offered('token')}) ELSE ${table}.token END,
    since = CASE WHEN ${action} = 'hold' THEN ${now} ELSE ${table}.since END,
    held = CASE WHEN ${action} = 'hold' THEN 1 ELSE ${held} END,
    lease_ms = ${leaseMs},
    action = CASE WHEN ${released} THEN 'release' ELSE ${action} END`;
}
