import { describe, test } from '@jest/globals';
import { testLockStore } from '../../testing/index.js';
import { MemoryLockStore } from './memory-lock-store.js';

describe('MemoryLockStore', () => {
  const store = new MemoryLockStore();
  testLockStore({ test, createStore: () => store });
});
