import type { ChurnMap } from '../../core/churn-map.js';
import { MAX_TURNS } from '../../core/lease.js';
import { asStoreError } from '../../core/store-error.js';
import type { Claim, Grant, Receiver, Refusal } from '../../core/store.js';
import { PRESENCE_MS } from './protocol.js';
import type { AcquireReply, Operation } from './protocol.js';

/** Messages get lost, and other libraries send none, so waiters also ask again this often. */
const RECHECK_MS = 500;
const POLL_MS = 100;

const CLOSED_BECAUSE = {
  busy: undefined,
  grace: 'Redis has restarted or failed over, and grants nothing until failoverGrace has passed',
  replicas: 'too few Redis replicas are in reach',
};

export interface Tracker {
  /** The latest acquire of each claim that Redis may know of, by owner. */
  readonly claims: ChurnMap<AcquireOperation>;
  /** Whether pushed grants are arriving. */
  isSubscribed(): boolean;
}

/** A claim's request for its key, and how the reply and pushed grants fit together. */
export class AcquireOperation implements Operation<AcquireReply> {
  readonly name = 'acquire';
  readonly subject: Claim;
  readonly lock: string;
  readonly amount: number;
  readonly #tracker: Tracker;
  #receiver: Receiver<Grant | Refusal> | undefined;
  /** Whether Redis has given the claim a key or a place. */
  #known: boolean;
  /** The place that the refusal reported. A grant pushed for an earlier place is stale. */
  #ticket = 0;

  /** A ticket of 1 asks for the last place in line. */
  constructor(
    tracker: Tracker,
    claim: Claim,
    lock: string,
    ticket: number,
    receiver: Receiver<Grant | Refusal>,
  ) {
    this.subject = claim;
    this.lock = lock;
    this.amount = claim.queue ? ticket : 0;
    this.#tracker = tracker;
    this.#receiver = receiver;
    const earlier = tracker.claims.get(claim.owner);
    this.#known = earlier !== undefined && earlier.#known;
    tracker.claims.set(claim.owner, this);
  }

  resolve(reply: AcquireReply): void {
    const granted = typeof reply === 'number';
    this.#known ||= granted || reply[2] > 0;
    this.#end(true).resolve(
      granted ? { granted, token: reply, tokens: this.#tokens } : this.#refusal(reply),
    );
  }

  reject(error: unknown): void {
    this.#end(asStoreError(error)?.unsent ?? false).reject(error);
  }

  /** With replicas, a pushed grant is not `trusted`: asking again has them acknowledge it. */
  pushed(token: number, ticket: number, trusted: boolean): void {
    if (!trusted || ticket !== this.#ticket) return this.subject.wake();
    this.subject.wake({ granted: true, token, tokens: this.#tokens, validFor: PRESENCE_MS });
  }

  get #tokens(): number {
    return this.subject.mode === 'write' ? MAX_TURNS : 1;
  }

  #refusal([reason, ms, ticket]: Exclude<AcquireReply, number>): Refusal {
    this.#ticket = ticket;
    const pause = Math.min(this.#tracker.isSubscribed() ? RECHECK_MS : POLL_MS, this.subject.ttl);
    const retryIn = Math.min(pause * (0.7 + 0.3 * Math.random()), ms < 0 ? Infinity : ms + 2);
    return { granted: false, retryIn, keptByOldest: true, closed: CLOSED_BECAUSE[reason] };
  }

  /** Core releases every claim that may have reached the store, and only those. */
  #end(certain: boolean): Receiver<Grant | Refusal> {
    if (certain && !this.#known) this.#tracker.claims.delete(this.subject.owner);
    const receiver = this.#receiver!;
    this.#receiver = undefined;
    return receiver;
  }
}
