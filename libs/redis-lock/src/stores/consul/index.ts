export { ConsulLockStore } from './consul-lock-store.js';
export type { ConsulLockStoreOptions } from './options.js';
