import slotOf from 'cluster-key-slot';
import { MARK } from './protocol.js';

export const SLOTS = 16_384;
const QUEUE = `${MARK}queue`;
const ZEROS = '\0\0\0';

/** One of each per server, or per slot on Cluster. */
type SharedKeys = Record<'token' | 'grace' | 'reign', string>;

/** Where a store's locks and helper keys are in Redis. */
export class KeyNames {
  readonly #clientPrefix: string;
  readonly #sharedPrefix: string;
  readonly #sharedBySlot: SharedKeys[] = [];
  readonly clustered: boolean;

  /** `clientPrefix` is ioredis's `keyPrefix`, and `prefix` the module's. */
  constructor(clientPrefix: string, prefix: string, clustered: boolean) {
    this.#clientPrefix = clientPrefix;
    this.#sharedPrefix = this.lock(prefix.replace(/[{}]/g, '')) + MARK;
    this.clustered = clustered;
  }

  lock(key: string): string {
    return this.#clientPrefix + (key.includes(MARK) ? key.replaceAll(MARK, MARK + MARK) : key);
  }

  /** Undefined for a helper key. */
  keyOf(name: string): string | undefined {
    const pieces = name.slice(this.#clientPrefix.length).split(MARK + MARK);
    return pieces.some((piece) => piece.includes(MARK)) ? undefined : pieces.join(MARK);
  }

  slot(lock: string): number {
    return this.clustered ? slotOf(lock) : 0;
  }

  queue(lock: string, slot: number): string {
    return this.#inSlot(lock + QUEUE, slot);
  }

  shared(slot: number): SharedKeys {
    return (this.#sharedBySlot[slot] ??= {
      token: this.#inSlot(`${this.#sharedPrefix}token`, slot),
      grace: this.#inSlot(`${this.#sharedPrefix}grace`, slot),
      reign: this.#inSlot(`${this.#sharedPrefix}reign`, slot),
    });
  }

  /**
   * Adds the three characters that hash a name to the slot. A hash tag could not do that for a key
   * with stray braces. The hash is a CRC, so an ending's effect on it is the same after any start.
   */
  #inSlot(name: string, slot: number): string {
    return this.clustered ? name + endings()[slot ^ slotOf(name + ZEROS)]! : name;
  }
}

let endingsBySlot: string[] | undefined;

function endings(): string[] {
  if (endingsBySlot) return endingsBySlot;
  const found = new Array<string>(SLOTS);
  for (let n = 0, missing = SLOTS; missing > 0; n++) {
    const ending = String.fromCharCode(48 + (n >> 12), 48 + ((n >> 6) & 63), 48 + (n & 63));
    const slot = slotOf(ending);
    if (found[slot] === undefined) missing--;
    found[slot] ??= ending;
  }
  return (endingsBySlot = found);
}
