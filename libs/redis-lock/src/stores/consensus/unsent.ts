import { asStoreError, StoreError } from '../../core/store-error.js';

/** Rethrows the failure of a step that comes before a request can have changed any lock. */
export function throwUnsent(error: unknown): never {
  const known = asStoreError(error);
  throw known ? new StoreError(known.kind, known.message, { cause: error, unsent: true }) : error;
}
