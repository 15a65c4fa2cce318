export { mysqlLockTable } from './dialect.js';
export { MysqlLockStore } from './mysql-lock-store.js';
export type { MysqlLockStoreOptions } from './mysql-lock-store.js';
