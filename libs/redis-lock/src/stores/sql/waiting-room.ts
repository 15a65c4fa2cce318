import { now } from '../../core/alarm-clock.js';
import type { Claim } from '../../core/store.js';
import { originOf } from './claim-id.js';
import type { Doorbell } from './driver.js';
import type { KeyView } from './key-view.js';
import type { Row } from './rows.js';

/** How long a place in line lasts without word from its waiter, in milliseconds. */
export const PLACE_LEASE = 1800;
/** The longest pause between two requests of a waiter. Those requests also keep its place. */
export const RECHECK = 400;
const MIN_POLL = 2;
const MAX_POLL_AT_FRONT = 100;

/** What a claim with a place in line remembers between its requests. */
export interface Seat {
  readonly claim: Claim;
  /**
   * The rows at place 0 when this claim's place was first seen. A row that enters later finds
   * that place and goes behind it, so a stream of newcomers holds nobody up.
   */
  readonly earlier: ReadonlySet<string>;
  blockerId?: string;
  /** When the blocker last changed. */
  movedAt: number;
  /** The request under way has already renewed the place. */
  justKept?: boolean;
}

/** This store's waiters between their requests: when each asks again, and what wakes it sooner. */
export class WaitingRoom {
  readonly #seats = new Map<string, Seat>();
  readonly #origin: string;
  readonly #doorbell: Doorbell | undefined;

  constructor(origin: string, doorbell: Doorbell | undefined) {
    this.#origin = origin;
    this.#doorbell = doorbell;
  }

  /** Gives the milliseconds until the waiter should ask again. */
  sit(seat: Seat, own: Row, blocker: Row, view: KeyView): number {
    this.#seats.set(own.id, seat);
    this.#doorbell?.listen();
    if (seat.blockerId !== blocker.id) [seat.blockerId, seat.movedAt] = [blocker.id, now()];
    const pause = this.#doorbell?.working ? RECHECK : pollDelay(seat, own, view);
    const untilExpiry = (blocker.expiresAt - view.now) / 1000 + 1;
    return Math.min(pause * (0.5 + Math.random() / 2), untilExpiry);
  }

  leave(id: string): void {
    this.#seats.delete(id);
  }

  wake(id: string): void {
    const seat = this.#seats.get(id);
    this.leave(id);
    seat?.claim.wake();
  }

  /** Wakes the waiters whose turn this view shows. */
  notice(view: KeyView, moved: boolean): void {
    const { front } = view;
    for (const row of front) {
      const seat = this.#seats.get(row.id);
      if (seat && !view.blockerOf(row, seat.earlier)) this.wake(row.id);
    }
    const elsewhere = moved ? front.filter((row) => originOf(row.id) !== this.#origin) : [];
    if (elsewhere.length > 0) this.#doorbell?.ring(elsewhere.map((row) => row.id));
  }
}

/** The key idles until the next waiter asks, so it asks often near the front of a moving line. */
function pollDelay(seat: Seat, own: Row, view: KeyView): number {
  const pace = Math.min(Math.max((now() - seat.movedAt) / 4, MIN_POLL), MAX_POLL_AT_FRONT);
  let delay = pace;
  for (const row of view.line) {
    if (row === own || delay >= RECHECK) break;
    if (row.place && !row.held) delay += pace;
  }
  return Math.min(delay, RECHECK);
}
