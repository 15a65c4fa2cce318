import { ConflictException } from '@nestjs/common';
import { currentLock } from 'nest-distributed-lock';
import type { Transaction } from './database.js';

export class StaleTokenError extends ConflictException {
  constructor() {
    super('A newer holder of the lock has written since. Nothing was changed.');
  }
}

/**
 * Refuses the transaction if a later holder of the current lock has already written. Call it first:
 * its row locks then keep later holders out until the commit, whatever happens to the lease.
 */
export async function fence(tx: Transaction): Promise<void> {
  const lock = currentLock();
  for (const key of lock.keys) {
    const [accepted] = await tx.query(
      `INSERT INTO fences (key, token) VALUES ($1, $2)
       ON CONFLICT (key) DO UPDATE SET token = $2 WHERE fences.token <= $2
       RETURNING key`,
      [key, lock.fencingTokenOf(key)],
    );
    if (!accepted) throw new StaleTokenError();
  }
}
