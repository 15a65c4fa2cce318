import { spawn } from 'node:child_process';
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { MemoryLockStore } from 'nest-distributed-lock';
import { startApp } from '../app.js';
import { Environment, readConfig, urlOf } from '../config.js';
import { PostgresDatabase } from '../database/postgres-database.js';
import { EmbeddedDatabase } from './embedded-database.js';
import { freePort, supervise } from './processes.js';
import type { Cleanups } from './processes.js';

const MAIN = fileURLToPath(new URL('../main.js', import.meta.url));

/** Starts app1, app2 and app3, and gives their URLs. */
export async function startInstances(
  env: NodeJS.ProcessEnv,
  cleanups: Cleanups,
): Promise<string[]> {
  const { HOST, PORT, DATABASE_URL, REDIS_URL } = readConfig(Environment, env);
  const ports = [await freePort(PORT)];
  while (ports.length < 3) ports.push(await freePort(ports.at(-1)! + 1));
  const urls = ports.map((port) => urlOf({ HOST, PORT: port }));
  const instances = ports.map((port, index) => ({
    ...env,
    PORT: String(port),
    INSTANCE_NAME: `app${index + 1}`,
    INCIDENT_PEERS: urls.join(),
  }));

  const folder = resolve('.data');
  console.log(
    `Database:  ${DATABASE_URL ? 'PostgreSQL, at DATABASE_URL' : `PGlite, in ${folder}`}`,
  );
  if (DATABASE_URL && REDIS_URL) {
    await Promise.all(
      instances.map((instance) => {
        const child = spawn(process.execPath, [MAIN], { env: instance, stdio: 'inherit' });
        return supervise(instance.INSTANCE_NAME, child, Number(instance.PORT), cleanups);
      }),
    );
    console.log(`Instances: ${urls.join(' ')}, as three processes`);
    return urls;
  }

  // An embedded part can be shared only within a process.
  const embedded = DATABASE_URL ? undefined : await EmbeddedDatabase.open(folder, cleanups);
  const locks = REDIS_URL ? { redis: REDIS_URL } : { store: new MemoryLockStore() };
  for (const instance of instances) {
    const database = embedded ?? new PostgresDatabase(DATABASE_URL!);
    const app = await startApp({ config: readConfig(Environment, instance), database, locks });
    cleanups.push(() => app.close());
  }
  console.log(`Instances: ${urls.join(' ')}, in one process`);
  return urls;
}
