// One instance, as it is deployed. `npm start` runs demo.ts, which starts three.
import { startApp } from './app.js';
import { Environment, readConfig } from './config.js';
import { PostgresDatabase } from './database/postgres-database.js';

const config = readConfig(
  Environment.required({ DATABASE_URL: true, REDIS_URL: true }),
  process.env,
);
const app = await startApp({
  config,
  database: new PostgresDatabase(config.DATABASE_URL),
  locks: { redis: config.REDIS_URL },
});
app.enableShutdownHooks();
