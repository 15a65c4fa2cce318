export { testLockStore } from './contract/store-contract.js';
export type { StoreContractOptions } from './contract/store-contract.js';
