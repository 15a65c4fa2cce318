import { z } from 'zod';
import { Cents, Id, Name } from '../fields.js';

export const Wallet = z.strictObject({ name: Name, balanceCents: Cents });
export type Wallet = z.infer<typeof Wallet>;

export const Transfer = z
  .strictObject({
    id: Id.describe('Chosen by the client, so that a retry moves nothing twice'),
    from: Name,
    to: Name,
    amountCents: Cents.min(1),
  })
  .refine(({ from, to }) => from !== to, { path: ['to'], error: 'must differ from "from"' });
export type Transfer = z.infer<typeof Transfer>;
