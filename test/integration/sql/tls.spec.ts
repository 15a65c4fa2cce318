import { execFileSync } from 'node:child_process';
import { chownSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { describeWith } from '../../support/describe-with.js';
import { startApp } from '../../support/lock-app.js';
import { programOf } from '../../support/server-process.js';
import { SQL_DATABASES } from '../../support/sql-databases.js';
import type { SqlServer } from '../../support/sql-databases.js';

const NOBODY = 65_534;

// One server for each driver.
for (const database of SQL_DATABASES.filter(({ name }) => name !== 'mysql')) {
  describeWith([database.name, 'openssl'], `TLS on ${database.name}`, () => {
    const isPostgres = database.name === 'postgres';
    let folder: string;
    let server: SqlServer;

    beforeAll(async () => {
      folder = mkdtempSync(join(tmpdir(), 'nest-lock-tls-'));
      const request = 'req -x509 -nodes -newkey rsa:2048 -keyout key -out cert -subj /CN=test';
      const args = [...request.split(' '), '-addext', 'subjectAltName=IP:127.0.0.1'];
      execFileSync(programOf('openssl'), args, { cwd: folder, stdio: 'ignore' });
      const [key, cert] = [join(folder, 'key'), join(folder, 'cert')];
      if (process.getuid?.() === 0) for (const path of [folder, key]) chownSync(path, NOBODY, 0);
      server = await database.start(
        isPostgres
          ? ['ssl=on', `ssl_key_file=${key}`, `ssl_cert_file=${cert}`]
          : [`ssl-key=${key}`, `ssl-cert=${cert}`],
      );
    }, 120_000);

    afterAll(async () => {
      await server.stop();
      rmSync(folder, { recursive: true });
    });

    const start = (ssl: object) =>
      startApp({
        store: database.store({ [isPostgres ? 'connectionString' : 'uri']: server.url, ssl }),
        storeTimeout: 10_000,
      });

    test('locks work with a trusted certificate', async () => {
      const ssl = { ca: readFileSync(join(folder, 'cert')) };
      const apps = await Promise.all([start(ssl), start(ssl)]);
      await Promise.all(apps.map(({ locks }) => locks.withLock('k', () => sleep(100))));
      await Promise.all(apps.map(({ close }) => close()));
      expect(apps.flatMap(({ logs }) => logs)).toEqual([]);
    });

    test('an untrusted certificate is no outage, so failOpen does not run the body', async () => {
      const { locks } = await start({ rejectUnauthorized: true });
      const call = locks.withLock('k', () => 'ran', { failOpen: true });
      await expect(call).rejects.toThrow(/self.signed certificate/);
    });
  });
}
