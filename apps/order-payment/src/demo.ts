// `npm start`: three instances on whatever this machine has, and a race for one order.
import { randomBytes } from 'node:crypto';
import { Environment, readConfig } from './config.js';
import { startInstances } from './demo/instances.js';
import { raceForOneOrder } from './demo/race.js';
import { startRedis } from './demo/redis.js';

const cleanups: (() => Promise<unknown>)[] = [];
let stopping = false;
const stopped = new Promise<void>((resolve) => {
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
    process.on(signal, () => {
      stopping = true;
      resolve();
    });
  }
});

try {
  const env: NodeJS.ProcessEnv = {
    ...process.env,
    HOST: '127.0.0.1',
    LOG_LEVEL: process.env.LOG_LEVEL || 'warn',
    CALLBACK_SECRET: process.env.CALLBACK_SECRET || randomBytes(32).toString('hex'),
  };
  const { REDIS_URL, CALLBACK_SECRET, NODE_ENV } = readConfig(Environment, env);
  if (REDIS_URL) console.log('Locks:     Redis, at REDIS_URL');
  else env.REDIS_URL = await startRedis(cleanups);
  const urls = await startInstances(env, cleanups);
  await raceForOneOrder(urls, CALLBACK_SECRET);
  console.log(`\nAPI:       ${urls[0]}/docs`);
  if (NODE_ENV !== 'production') console.log(`Incidents: ${urls[0]}/`);
  console.log('Serving until Ctrl-C.');
  await stopped;
} catch (error) {
  // Ctrl-C reaches the child processes too, which fails whatever was waiting for them.
  if (!stopping) {
    console.error(`The demo failed: ${(error as Error).message || String(error)}`);
    process.exitCode = 1;
  }
} finally {
  for (const cleanup of cleanups.reverse()) await cleanup().catch(console.error);
  // An instance that failed half-way through its start may have left a connection open.
  process.exit();
}
