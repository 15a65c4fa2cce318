import { now } from './alarm-clock.js';
import type { AlarmClock } from './alarm-clock.js';
import { ChurnMap } from './churn-map.js';
import { messageOf } from './errors.js';
import type { StoreOperation } from './events.js';
import type { Line } from './line.js';
import type { Owners } from './owner.js';
import type { PermitPool } from './permit-pool.js';
import type { Reporter } from './reporter.js';
import { asStoreError } from './store-error.js';
import type { LockStore } from './store.js';
import { Sweeper } from './sweeper.js';

/** What all the stores of one app share. */
export interface AppParts {
  readonly clock: AlarmClock;
  readonly reporter: Reporter;
  readonly owners: Owners;
  readonly timeout: number;
}

/** Long enough for a client to reconnect to a store that has just come back. */
const PATIENCE_IN_OUTAGE = 500;

/** One store as one app uses it: its requests in flight, and the keys that have callers here. */
export class Gateway implements AppParts {
  readonly clock: AlarmClock;
  readonly reporter: Reporter;
  readonly owners: Owners;
  readonly timeout: number;
  readonly store: LockStore;
  /** The store's name in the module, or else its kind. */
  readonly label: string;
  readonly lines = new ChurnMap<Line>();
  readonly pools = new Map<string, PermitPool>();
  readonly sweeper: Sweeper;
  inFlight = 0;
  #unreachableSince = Infinity;
  #outage: { error: unknown; until: number } | undefined;

  constructor(app: AppParts, store: LockStore, label: string) {
    this.clock = app.clock;
    this.reporter = app.reporter;
    this.owners = app.owners;
    this.timeout = app.timeout;
    this.store = store;
    this.label = label;
    this.sweeper = new Sweeper(store, app.timeout);
  }

  /** How long to keep retrying. A blip is ridden out; a known outage fails calls sooner. */
  patienceAt(time: number): number {
    const inOutage = time - this.#unreachableSince > this.timeout / 2;
    return inOutage ? Math.min(this.timeout, PATIENCE_IN_OUTAGE) : this.timeout;
  }

  /** The failure that lets `failOpen` calls run, until it is old or the store answers again. */
  get outage(): unknown {
    return this.#outage && now() < this.#outage.until ? this.#outage.error : undefined;
  }

  set outage(error: unknown) {
    this.#outage = { error, until: now() + PATIENCE_IN_OUTAGE };
  }

  requestStarted(operation: StoreOperation): void {
    const inFlight = ++this.inFlight;
    if (!this.reporter.observed) return;
    this.reporter.emit({ type: 'storeRequested', store: this.label, operation, inFlight });
  }

  requestEnded(operation: StoreOperation, startedAt: number, failure?: { error: unknown }): void {
    const inFlight = --this.inFlight;
    if (!failure) {
      this.#unreachableSince = Infinity;
      this.#outage = undefined;
    } else {
      const kind = asStoreError(failure.error)?.kind;
      if (kind === 'unreachable') {
        this.#unreachableSince = Math.min(this.#unreachableSince, startedAt);
      }
      const message = `The lock store ${this.label} failed: ${messageOf(failure.error)}`;
      this.reporter.log('warn', message, `${this.label} ${kind}`);
    }
    if (!this.reporter.observed) return;
    this.reporter.emit({
      type: 'storeReplied',
      store: this.label,
      operation,
      inFlight,
      durationMs: now() - startedAt,
      ok: !failure,
    });
  }
}
