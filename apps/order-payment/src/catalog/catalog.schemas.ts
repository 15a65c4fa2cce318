import { z } from 'zod';
import { Cents, Count, Name } from '../fields.js';

export const Product = z.strictObject({ sku: Name, priceCents: Cents, stock: Count });
export type Product = z.infer<typeof Product>;

export const NewCoupon = z.strictObject({ code: Name, discountCents: Cents, maxUses: Count });
export type NewCoupon = z.infer<typeof NewCoupon>;

export const Coupon = NewCoupon.extend({ uses: Count });
export type Coupon = z.infer<typeof Coupon>;
