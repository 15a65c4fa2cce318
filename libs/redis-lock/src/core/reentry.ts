import type { Call } from './call.js';
import { LockUsageError } from './errors.js';
import { slotKey } from './keys.js';
import type { Share } from './share.js';

/** The nearest share up the call chain that already has this key, if the call may join it. */
export function findShare(call: Call, key: string): Share | undefined {
  const { reentrant, prefix, permits, skipSlots, mode } = call.settings;
  if (!reentrant) return undefined;
  const storeKey = prefix + key;
  for (let scope = call.outer; scope; scope = scope.outer) {
    for (const share of scope.shares) {
      const { line, slot } = share.hold;
      if (!share.open || line.gateway !== call.gateway) continue;
      const asPermit = slot < permits && !skipSlots?.has(slot);
      if (line.key !== (asPermit ? slotKey(storeKey, slot) : storeKey)) continue;
      if (slot === 0 && !asPermit) continue;
      if (!share.reentrant) return undefined;
      if (share.hold.mode === 'write' || mode === 'read') return share;
      throw new LockUsageError(
        `${call.subject} is wanted for writing inside a read of it, which would deadlock`,
      );
    }
  }
  return undefined;
}
