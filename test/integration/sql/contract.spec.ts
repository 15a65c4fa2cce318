import { afterAll, beforeAll, test } from '@jest/globals';
import { testLockStore } from 'nest-distributed-lock/testing';
import { describeWith } from '../../support/describe-with.js';
import { SQL_DATABASES } from '../../support/sql-databases.js';
import type { SqlServer } from '../../support/sql-databases.js';

for (const database of SQL_DATABASES) {
  describeWith([database.name], `the store contract on ${database.name}`, () => {
    let server: SqlServer;
    beforeAll(async () => void (server = await database.start()), 120_000);
    afterAll(() => server.stop());
    testLockStore({ test, createStore: () => database.store(server.url) });
  });
}
