export { RedlockStore } from './redlock-store.js';
export type { RedlockStoreOptions } from './redlock-store.js';
