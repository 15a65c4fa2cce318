/** Why a call did not get its lock. A value, since many misses never become an error. */
export class Miss {
  readonly outcome: 'busy' | 'unavailable' | 'cancelled';
  /** The store's error, the signal's reason, or text that adds to the message. */
  readonly cause: unknown;
  /** Whether the store refused for now, so that a caller with time left should wait. */
  readonly passing: boolean;

  constructor(outcome: Miss['outcome'], cause?: unknown, passing = false) {
    this.outcome = outcome;
    this.cause = cause;
    this.passing = passing;
  }
}

export const BUSY = new Miss('busy', undefined, true);
export const CLOSING = new Miss('unavailable', 'the app is shutting down');
export const TOO_SLOW = new Miss('unavailable', 'the lease ran out before the body could start');
