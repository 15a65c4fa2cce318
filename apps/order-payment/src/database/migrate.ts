import { readdir, readFile } from 'node:fs/promises';
import type { Database } from './database.js';

/** Applies the folder's new SQL files in name order, all or none. */
export async function migrate(database: Database, folder: URL): Promise<void> {
  const files = (await readdir(folder)).filter((name) => name.endsWith('.sql')).sort();
  await database.transaction(async (tx) => {
    // Instances boot together. The database's own lock fits here: it ends with the transaction.
    await tx.script(`
      SELECT pg_advisory_xact_lock(hashtext('order-payment migrations'));
      CREATE TABLE IF NOT EXISTS migrations (
        name text PRIMARY KEY,
        applied_at timestamptz NOT NULL DEFAULT now()
      )`);
    for (const name of files) {
      const [isNew] = await tx.query(
        'INSERT INTO migrations (name) VALUES ($1) ON CONFLICT DO NOTHING RETURNING name',
        [name],
      );
      if (isNew) await tx.script(await readFile(new URL(name, folder), 'utf8'));
    }
  });
}
