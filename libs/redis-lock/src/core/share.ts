import type { Hold } from './hold.js';
import { BUSY } from './miss.js';
import type { Miss } from './miss.js';
import { Waiter, WaitQueue } from './wait-queue.js';
import type { Wish } from './wait-queue.js';

/**
 * One call's part in a hold. Nested calls form a tree of shares, and the hold is released when the
 * whole tree has ended.
 */
export class Share {
  readonly hold: Hold;
  readonly parent: Share | undefined;
  /** Whether calls nested in this one may re-enter. */
  readonly reentrant: boolean;
  /** True when this share's own end was what released the hold. */
  releasedHold = false;
  /** This call, and its nested calls that are running. */
  #running = 1;
  #turns: Turns | undefined;

  constructor(hold: Hold, reentrant: boolean, parent?: Share) {
    this.hold = hold;
    this.reentrant = reentrant;
    this.parent = parent;
  }

  get open(): boolean {
    return this.#running > 0;
  }

  /** Lets a nested call in: at once under a read lock, and one at a time under a write lock. */
  reenter(wish: Wish): Promise<Share | Miss> {
    if (this.hold.mode === 'read') return Promise.resolve(this.addChild());
    return (this.#turns ??= new Turns(this)).join(wish);
  }

  addChild(): Share {
    this.#running++;
    return new Share(this.hold, true, this);
  }

  end(time: number): Promise<void> | undefined {
    return this.#leave(time, this);
  }

  #leave(time: number, ending: Share): Promise<void> | undefined {
    if (--this.#running > 0) return undefined;
    if (!this.parent) {
      ending.releasedHold = true;
      return this.hold.release(time);
    }
    this.parent.#turns?.passTurn();
    return this.parent.#leave(time, ending);
  }
}

/** The nested calls of one share, which take turns. */
class Turns extends WaitQueue<Share> {
  readonly #parent: Share;
  #taken = false;

  constructor(parent: Share) {
    super(parent.hold.line.gateway.clock);
    this.#parent = parent;
  }

  join(wish: Wish): Promise<Share | Miss> {
    return new Promise((resolve) => {
      if (this.#taken && wish.deadline === 0) return resolve(BUSY);
      if (this.add(new Waiter(wish, resolve)) && !this.#taken) this.passTurn();
    });
  }

  passTurn(): void {
    this.#taken = this.first !== undefined;
    if (this.first) this.settle(this.first, this.#parent.addChild());
  }

  onOverdue(waiter: Waiter<Share>): void {
    this.settle(waiter, BUSY);
  }
}
