/** Why a call did not get its lock. A value, since many misses never become an error. */
export class Miss {
  readonly outcome: 'busy' | 'unavailable' | 'cancelled';
  /** The store's error, the signal's reason, or text that adds to the message. */
  readonly cause: unknown;

  constructor(outcome: Miss['outcome'], cause?: unknown) {
    this.outcome = outcome;
    this.cause = cause;
  }
}

export const BUSY = new Miss('busy');
export const CLOSING = new Miss('unavailable', 'the app is shutting down');
export const TOO_SLOW = new Miss('unavailable', 'the lease ran out before the body could start');
