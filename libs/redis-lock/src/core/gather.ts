import { now } from './alarm-clock.js';
import type { Call } from './call.js';
import type { Hold } from './hold.js';
import { waitForKey } from './line.js';
import { Miss } from './miss.js';
import { waitForPermit } from './permit-pool.js';
import { findShare } from './reentry.js';
import { Share } from './share.js';

export type Gathered = Hold | Share | Share[] | Miss;

/** Bounded, or a call that missed at each of its keys would ask for them quadratically. */
const TRIES_AT_ONCE = 3;

/** Waits for all that a call needs: one key, one of its permits, or several keys. */
export function gather(call: Call): Promise<Gathered> {
  if (call.keys.length === 1) return gatherKey(call, call.keys[0]!);
  // Looked up before anything is taken, since a write inside a read throws.
  const reentered = call.outer ? call.keys.filter((key) => findShare(call, key)) : [];
  return gatherAll(call, reentered.length > 0 || call.settings.fair);
}

export function toShare(call: Call, prize: Hold | Share): Share {
  return prize instanceof Share ? prize : new Share(prize, call.settings.reentrant);
}

function gatherKey(call: Call, key: string): Promise<Hold | Share | Miss> {
  const parent = call.outer && findShare(call, key);
  if (!parent) return call.settings.permits > 1 ? waitForPermit(call) : waitForKey(call, key);
  const { hold } = parent;
  hold.checkAt(now());
  if (hold.loss) return Promise.resolve(new Miss('unavailable', 'the call around it has lost it'));
  if (!hold.lease && !call.settings.failOpen) {
    return Promise.resolve(new Miss('unavailable', hold.outage));
  }
  return parent.reenter(call);
}

/**
 * All or none. A caller only ever waits while it holds keys that sort before the one it waits for,
 * so no two callers deadlock.
 */
async function gatherAll(call: Call, oneByOne: boolean): Promise<Share[] | Miss> {
  const { keys, gateway, settings } = call;
  const willWait = call.deadline > 0;
  const shares: Share[] = [];
  let tries = oneByOne ? 0 : TRIES_AT_ONCE;
  let miss: Miss | undefined;
  while (!miss && shares.length < keys.length) {
    // Trying the rest while the next key is in use here would only get in its holder's way.
    const contended = willWait && gateway.lines.get(settings.prefix + keys[shares.length]!);
    if (tries > 0 && !contended && shares.length < keys.length - 1) {
      tries--;
      miss = await tryRestAtOnce(call, shares);
      if (!miss?.passing || !willWait) break;
    }
    const outcome = await gatherKey(call, keys[shares.length]!);
    miss = outcome instanceof Miss ? outcome : undefined;
    if (!(outcome instanceof Miss)) shares.push(toShare(call, outcome));
  }
  if (miss) for (const share of shares) void share.end(now());
  return miss ?? shares;
}

/** One round trip when nothing is busy. Otherwise keeps only the keys before the first miss. */
async function tryRestAtOnce(call: Call, shares: Share[]): Promise<Miss | undefined> {
  const once = { call, deadline: 0, signal: call.signal };
  const attempts = call.keys.slice(shares.length).map((key) => waitForKey(once, key));
  let miss: Miss | undefined;
  for (const outcome of await Promise.all(attempts)) {
    if (outcome instanceof Miss) miss = miss && !miss.passing ? miss : outcome;
    else if (miss) void outcome.release(now());
    else shares.push(toShare(call, outcome));
  }
  return miss;
}
