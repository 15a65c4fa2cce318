import { ConflictException, Injectable, NotFoundException } from '@nestjs/common';
import { Database } from '../database/database.js';
import type { Transaction } from '../database/database.js';
import type { Coupon, NewCoupon } from './catalog.schemas.js';

const COLUMNS = 'code, discount_cents AS "discountCents", max_uses AS "maxUses", uses';

@Injectable()
export class Coupons {
  constructor(private readonly database: Database) {}

  async add({ code, discountCents, maxUses }: NewCoupon): Promise<Coupon> {
    const [coupon] = await this.database.query<Coupon>(
      `INSERT INTO coupons (code, discount_cents, max_uses) VALUES ($1, $2, $3)
       ON CONFLICT DO NOTHING RETURNING ${COLUMNS}`,
      [code, discountCents, maxUses],
    );
    if (!coupon) throw new ConflictException(`Coupon ${code} already exists`);
    return coupon;
  }

  async get(code: string): Promise<Coupon> {
    const [coupon] = await this.database.query<Coupon>(
      `SELECT ${COLUMNS} FROM coupons WHERE code = $1`,
      [code],
    );
    if (!coupon) throw new NotFoundException(`There is no coupon ${code}`);
    return coupon;
  }

  async changeUses(tx: Transaction, code: string, change: 1 | -1): Promise<void> {
    const [changed] = await tx.query(
      'UPDATE coupons SET uses = uses + $2 WHERE code = $1 AND uses + $2 <= max_uses RETURNING code',
      [code, change],
    );
    if (!changed) throw new ConflictException(`Coupon ${code} is used up`);
  }
}
