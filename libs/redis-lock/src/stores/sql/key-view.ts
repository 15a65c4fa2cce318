import { MAX_TURNS } from '../../core/lease.js';
import type { LockMode } from '../../core/store.js';
import { LOST } from './rows.js';
import type { Row } from './rows.js';

/** Every row of one key, as one statement saw them. */
export class KeyView {
  /** When the statement began, in microseconds on the database's clock. */
  readonly now: number;
  /**
   * The rows that have not ended, in the order they are served. One whose lease has run out stays
   * in line until it is reaped, since a renewal may be about to commit.
   */
  readonly line: readonly Row[];
  readonly #rows: readonly Row[];
  readonly #floor: number;
  #writers: readonly Row[] | undefined;
  #unplaced: ReadonlySet<string> | undefined;
  #byId: Map<string, Row> | undefined;
  #lastToken: number | undefined;

  constructor(rows: readonly Row[], floor: number, now: number) {
    this.#rows = rows;
    this.#floor = floor;
    this.now = now;
    this.line = rows.filter((row) => row.expiresAt > LOST).sort((a, b) => (isAhead(a, b) ? -1 : 1));
  }

  row(id: string): Row | undefined {
    return (this.#byId ??= new Map(this.#rows.map((row) => [row.id, row]))).get(id);
  }

  isLive(row: Row | undefined): row is Row {
    return row !== undefined && row.expiresAt > this.now;
  }

  /** The rows in line that cannot hold the key together with a claim in this mode. */
  rivalsOf(mode: LockMode): readonly Row[] {
    if (mode === 'write') return this.line;
    return (this.#writers ??= this.line.filter((row) => row.mode === 'write'));
  }

  /** The ids of the rows at place 0. */
  get unplaced(): ReadonlySet<string> {
    return (this.#unplaced ??= new Set(this.line.filter((r) => !r.place).map((r) => r.id)));
  }

  /** The first rival ahead of a waiter. Of those at place 0, only the `earlier` ones count. */
  blockerOf(waiter: Row, earlier?: ReadonlySet<string>): Row | undefined {
    const first = this.rivalsOf(waiter.mode).find((row) => row.place || earlier?.has(row.id));
    return first && isAhead(first, waiter) ? first : undefined;
  }

  /** The waiters that nobody with a place stands in front of. */
  get front(): Row[] {
    return this.line.filter((row) => row.place && !row.held && !this.blockerOf(row));
  }

  get nextPlace(): number {
    return Math.max(this.now, (this.line.at(-1)?.place ?? 0) + 1);
  }

  /** Whether the row's token is clear of every range that the key has had. */
  hasTopToken(own: Row): boolean {
    const isBelow = (token: number): boolean => token + MAX_TURNS <= own.token;
    return isBelow(this.#floor) && this.#rows.every((row) => row === own || isBelow(row.token));
  }

  sharesToken(own: Row): boolean {
    return this.line.some((row) => row !== own && row.token === own.token);
  }

  /** A token clear of every range that the key has had, and of those drawn from this view. */
  drawToken(): number {
    this.#lastToken ??= this.#rows.reduce((top, row) => Math.max(top, row.token), this.#floor);
    return (this.#lastToken = Math.max(this.now, this.#lastToken + MAX_TURNS));
  }
}

function isAhead(a: Row, b: Row): boolean {
  return a.place === b.place ? a.id < b.id : a.place < b.place;
}
