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
  parent: Share | undefined;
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
    if (this.hold.mode === 'read') return Promise.resolve((this.parent ?? this).addChild());
    return (this.#turns ??= new Turns(this)).join(wish);
  }

  addChild(): Share {
    this.#running++;
    return new Share(this.hold, true, this);
  }

  end(time: number): Promise<void> | undefined {
    const heir = this.#turns?.soleChild;
    if (heir && this.parent) return this.#giveWayTo(heir, this.parent);
    if (--this.#running > 0) return undefined;
    for (let above = this.parent; above; above = above.parent) {
      above.#turns?.passTurn();
      if (--above.#running > 0) return undefined;
    }
    this.releasedHold = true;
    return this.hold.release(time);
  }

  /** Leaves the tree, so that calls that each start the next do not build an endless branch. */
  #giveWayTo(heir: Share, parent: Share): undefined {
    this.#running = 0;
    this.#turns = undefined;
    heir.parent = parent;
    parent.#turns!.current = heir;
  }
}

/** The nested calls of one share, which take turns. */
class Turns extends WaitQueue<Share> {
  /** Whose turn it is. */
  current: Share | undefined;
  readonly #parent: Share;

  constructor(parent: Share) {
    super(parent.hold.line.gateway.clock);
    this.#parent = parent;
  }

  /** The running call, when no other waits behind it. */
  get soleChild(): Share | undefined {
    return this.first ? undefined : this.current;
  }

  join(wish: Wish): Promise<Share | Miss> {
    return new Promise((resolve) => {
      if (this.current && wish.deadline === 0) return resolve(BUSY);
      if (this.add(new Waiter(wish, resolve)) && !this.current) this.passTurn();
    });
  }

  passTurn(): void {
    this.current = this.first && this.#parent.addChild();
    if (this.first) this.settle(this.first, this.current!);
  }

  onOverdue(waiter: Waiter<Share>): void {
    this.settle(waiter, BUSY);
  }
}
