export { postgresLockTable } from './dialect.js';
export { PostgresLockStore } from './postgres-lock-store.js';
export type { PostgresLockStoreOptions } from './postgres-lock-store.js';
