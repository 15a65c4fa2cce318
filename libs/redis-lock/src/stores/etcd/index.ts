export { EtcdLockStore } from './etcd-lock-store.js';
export type { EtcdLockStoreOptions, EtcdSource } from './options.js';
