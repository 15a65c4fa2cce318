import { LEASE_CLAUSES } from './lease-clauses.js';
import { Trial } from './trial.js';
import type { StoreTraits } from './trial.js';
import { WAITING_CLAUSES } from './waiting-clauses.js';

export interface StoreContractOptions extends StoreTraits {
  /** Your runner's `test` or `it`: Jest, Vitest or `node:test`. Allow each test a minute. */
  test(name: string, run: () => Promise<void>): unknown;
}

/** Declares the tests that every `LockStore` must pass. */
export function testLockStore(options: StoreContractOptions): void {
  for (const [name, clause] of Object.entries({ ...LEASE_CLAUSES, ...WAITING_CLAUSES })) {
    options.test(name, () => new Trial(options).run(clause));
  }
}
