import { Injectable } from '@nestjs/common';
import { DistributedLock } from 'nest-distributed-lock';
import { z } from 'zod';
import { Database } from '../database/database.js';

export const Bestsellers = z.array(z.object({ sku: z.string(), sold: z.int() }));
export type Bestsellers = z.infer<typeof Bestsellers>;

@Injectable()
export class BestsellersService {
  constructor(private readonly database: Database) {}

  /** The ten products that sold most in the last day, as of ten seconds ago at most. */
  async list(): Promise<Bestsellers> {
    return (await this.cached()) ?? this.rebuild();
  }

  /** The lock only saves work. Rebuilding twice harms nobody, so an outage of Redis is no error. */
  @DistributedLock({ key: 'bestsellers', failOpen: true })
  private async rebuild(): Promise<Bestsellers> {
    const rebuiltMeanwhile = await this.cached();
    if (rebuiltMeanwhile) return rebuiltMeanwhile;
    const bestsellers = await this.database.query<Bestsellers[number]>(
      `SELECT sku, sum(quantity) AS sold FROM orders
       WHERE status = 'paid' AND updated_at > now() - interval '1 day'
       GROUP BY sku ORDER BY sold DESC, sku LIMIT 10`,
    );
    await this.database.query(
      `INSERT INTO cached_results (name, value, expires_at)
       VALUES ('bestsellers', $1::text::jsonb, now() + interval '10 seconds')
       ON CONFLICT (name) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at`,
      [JSON.stringify(bestsellers)],
    );
    return bestsellers;
  }

  private async cached(): Promise<Bestsellers | undefined> {
    const [row] = await this.database.query<{ value: Bestsellers }>(
      "SELECT value FROM cached_results WHERE name = 'bestsellers' AND expires_at > now()",
    );
    return row?.value;
  }
}
