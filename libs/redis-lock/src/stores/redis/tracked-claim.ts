import { MAX_TURNS } from '../../core/lease.js';
import type { Claim, Grant, Refusal } from '../../core/store.js';
import { PRESENCE_MS } from './protocol.js';
import type { AcquireReply } from './protocol.js';

/** Messages get lost, and other libraries send none, so waiters also ask again this often. */
const RECHECK_MS = 500;
const POLL_MS = 100;

const CLOSED_BECAUSE = {
  busy: undefined,
  grace: 'Redis has restarted or failed over, and grants nothing until failoverGrace has passed',
  replicas: 'too few Redis replicas are in reach',
};

/** A claim that Redis may know of, and how its replies and pushed grants fit together. */
export class TrackedClaim {
  readonly claim: Claim;
  /** Whether Redis has given the claim a key or a place. */
  known = false;
  /** The place that the last refusal reported. A grant pushed for an earlier place is stale. */
  #ticket = 0;

  constructor(claim: Claim) {
    this.claim = claim;
  }

  read(reply: AcquireReply, subscribed: boolean): Grant | Refusal {
    if (typeof reply === 'number') {
      this.known = true;
      return { granted: true, token: reply, tokens: this.#tokens };
    }
    const [reason, ms, ticket] = reply;
    this.#ticket = ticket;
    this.known ||= ticket > 0;
    const pause = Math.min(subscribed ? RECHECK_MS : POLL_MS, this.claim.ttl);
    const retryIn = Math.min(pause * (0.7 + 0.3 * Math.random()), ms < 0 ? Infinity : ms + 2);
    return { granted: false, retryIn, keptByOldest: true, closed: CLOSED_BECAUSE[reason] };
  }

  /** With replicas, a pushed grant is not `trusted`: asking again has them acknowledge it. */
  pushed(token: number, ticket: number, trusted: boolean): void {
    if (!trusted || ticket !== this.#ticket) return this.claim.wake();
    this.claim.wake({ granted: true, token, tokens: this.#tokens, validFor: PRESENCE_MS });
  }

  get #tokens(): number {
    return this.claim.mode === 'write' ? MAX_TURNS : 1;
  }
}
