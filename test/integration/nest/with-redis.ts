import { afterAll, beforeAll, beforeEach } from '@jest/globals';
import { describeWith } from '../../support/describe-with.js';
import { RedisServer } from '../../support/redis-server.js';

/** A suite with a Redis of its own, which holds no lock when a test starts. */
export function describeOnRedis(title: string, suite: (redis: () => RedisServer) => void) {
  describeWith(['redis'], title, () => {
    let server: RedisServer;
    beforeAll(async () => void (server = await RedisServer.start()));
    beforeEach(async () => {
      for (const key of await server.lockKeys()) await server.call('del', key);
    });
    afterAll(() => server.stop());
    suite(() => server);
  });
}
