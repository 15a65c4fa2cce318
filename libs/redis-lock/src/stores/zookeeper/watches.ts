import type { Place } from '../consensus/place.js';
import type { Session } from './session.js';
import { readNode } from './tree.js';
import type { NodeRecord } from './tree.js';

/** Who waits for which node. The driver cannot drop a watcher, so all waiters share one. */
export class Watches {
  readonly #waitersOf = new Map<string, Set<Place<Session>>>();
  readonly #awaited = new Map<Place<Session>, string>();

  /** Reads the node, and wakes the place when that goes. */
  read(place: Place<Session>, path: string): Promise<NodeRecord | undefined> {
    this.#awaited.set(place, path);
    this.#waitersOf.set(path, (this.#waitersOf.get(path) ?? new Set()).add(place));
    return readNode(place.session, path, this.#changed);
  }

  forget(place: Place<Session>): void {
    const path = this.#awaited.get(place);
    if (path === undefined) return;
    const waiters = this.#waitersOf.get(path)!;
    this.#awaited.delete(place);
    waiters.delete(place);
    if (waiters.size === 0) this.#waitersOf.delete(path);
  }

  readonly #changed = ({ path }: { path: string }): void => {
    for (const place of [...(this.#waitersOf.get(path) ?? [])]) place.wake();
  };
}
