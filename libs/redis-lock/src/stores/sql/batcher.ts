import { now } from '../../core/alarm-clock.js';
import { messageOf } from '../../core/errors.js';
import { asStoreError, StoreError } from '../../core/store-error.js';
import type { ClaimTable } from './claim-table.js';
import { POOL_SIZE } from './driver.js';
import type { KeyView } from './key-view.js';
import type { Write } from './rows.js';

const MAX_BATCHES = POOL_SIZE - 1;
/** In keys, and in writes. Small enough that Node and the database work side by side. */
export const BATCH_SIZE = 128;

interface Step {
  readonly key: string;
  readonly writes: readonly Write[];
  readonly deadline: number;
  /** Goes first, and even while another batch has its key. */
  readonly urgent: boolean;
  readonly resolve: (view: KeyView) => void;
  readonly reject: (error: unknown) => void;
}

/** Told of every view. `moved` says that the batch may have made it some waiter's turn. */
export type ViewListener = (view: KeyView, moved: boolean) => void;

const MOVES_THE_LINE = new Set(['wait', 'release', 'reap', 'evict']);

/**
 * Runs the steps of one turn of the event loop together: one statement commits their writes, and
 * the next reads their keys. The steps of one key run in the order they came.
 */
export class Batcher {
  readonly #table: ClaimTable;
  readonly #listener: ViewListener;
  readonly #busyKeys = new Set<string>();
  #queue: Step[] = [];
  #batches = 0;
  #scheduled = false;

  constructor(table: ClaimTable, listener: ViewListener) {
    this.#table = table;
    this.#listener = listener;
  }

  /** Commits the writes, and gives the key as a later statement saw it. */
  step(key: string, writes: readonly Write[], deadline: number, urgent = false): Promise<KeyView> {
    return new Promise((resolve, reject) => {
      this.#queue.push({ key, writes, deadline, urgent, resolve, reject });
      this.#schedule();
    });
  }

  #schedule(): void {
    if (this.#scheduled || this.#batches >= MAX_BATCHES || this.#queue.length === 0) return;
    this.#scheduled = true;
    setImmediate(() => {
      this.#scheduled = false;
      this.#dropOverdue();
      let steps;
      while (this.#batches < MAX_BATCHES && (steps = this.#take()).length > 0) {
        void this.#dispatch(steps);
      }
    });
  }

  /** Nobody waits for these any more, and they would pile up while the database hangs. */
  #dropOverdue(): void {
    const time = now();
    let error: StoreError | undefined;
    this.#queue = this.#queue.filter((step) => {
      if (time < step.deadline) return true;
      error ??= new StoreError('unreachable', 'The database fell behind', { unsent: true });
      step.reject(error);
      return false;
    });
  }

  #take(): Step[] {
    const taken = new Set<Step>();
    const keys = new Set<string>();
    const rows = new Set<string>();
    const offer = (step: Step): void => {
      if (rows.size >= BATCH_SIZE || keys.size >= BATCH_SIZE) return;
      // A statement can write a row only once. Any write reaps, so a second reap is left out.
      if (step.writes.some(({ id, action }) => action !== 'reap' && rows.has(id))) return;
      for (const { id } of step.writes) rows.add(id);
      keys.add(step.key);
      taken.add(step);
    };
    for (const step of this.#queue) if (step.urgent) offer(step);
    for (const step of this.#queue) if (!step.urgent && !this.#busyKeys.has(step.key)) offer(step);
    this.#queue = this.#queue.filter((step) => !taken.has(step));
    return [...taken];
  }

  async #dispatch(steps: Step[]): Promise<void> {
    const keys = steps.filter((step) => !step.urgent).map((step) => step.key);
    for (const key of keys) this.#busyKeys.add(key);
    this.#batches++;
    await this.#run(steps);
    this.#batches--;
    for (const key of keys) this.#busyKeys.delete(key);
    this.#schedule();
  }

  async #run(steps: Step[]): Promise<void> {
    const writes = new Map<string, Write>();
    for (const write of steps.flatMap((step) => step.writes)) {
      if (!writes.has(write.id)) writes.set(write.id, write);
    }
    let written = false;
    try {
      if (writes.size > 0) await this.#table.write([...writes.values()]);
      written = writes.size > 0;
      const views = await this.#table.read([...new Set(steps.map((step) => step.key))]);
      const moves = [...writes.values()].filter((write) => MOVES_THE_LINE.has(write.action));
      const moved = new Set(moves.map((write) => write.key));
      for (const [key, view] of views) this.#listener(view, moved.has(key));
      for (const step of steps) step.resolve(views.get(step.key)!);
    } catch (error) {
      if (!written && steps.length > 1 && this.#table.database.faultOf(error) === 'badRow') {
        const middle = steps.length >> 1;
        await this.#run(steps.slice(0, middle));
        return this.#run(steps.slice(middle));
      }
      const failure = written ? afterWrite(error) : error;
      for (const step of steps) step.reject(failure);
    }
  }
}

/** The same failure, for a request that has already changed something. */
export function afterWrite(cause: unknown): unknown {
  const known = asStoreError(cause);
  return known?.unsent ? new StoreError(known.kind, messageOf(cause), { cause }) : cause;
}
