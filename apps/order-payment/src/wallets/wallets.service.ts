import { ConflictException, Injectable, NotFoundException } from '@nestjs/common';
import { DistributedLock } from 'nest-distributed-lock';
import { Database } from '../database/database.js';
import type { Sql } from '../database/database.js';
import { Ledger } from '../ledger/ledger.js';
import type { Transfer, Wallet } from './wallets.schemas.js';

const walletKey = (name: string): string[] => ['wallet', name];
const accountOf = (name: string): string => `wallet:${name}`;

@Injectable()
export class WalletsService {
  constructor(
    private readonly database: Database,
    private readonly ledger: Ledger,
  ) {}

  @DistributedLock({ key: ([wallet]) => walletKey(wallet.name) })
  async open({ name, balanceCents }: Wallet): Promise<Wallet> {
    return this.database.transaction(async (tx) => {
      const posted = await this.ledger.post(tx, {
        reference: `opening:${name}`,
        from: 'deposits',
        to: accountOf(name),
        amountCents: balanceCents,
      });
      const insert = 'INSERT INTO wallets (name, balance_cents) VALUES ($1, $2)';
      if (posted) await tx.query(insert, [name, balanceCents]);
      return this.get(name, tx);
    });
  }

  /** `allOf` takes its keys in one order for every caller, so opposite transfers cannot deadlock. */
  @DistributedLock({ allOf: ([{ from, to }]) => [walletKey(from), walletKey(to)] })
  async transfer({ id, from, to, amountCents }: Transfer): Promise<void> {
    await this.database.transaction(async (tx) => {
      const posted = await this.ledger.post(tx, {
        reference: `transfer:${id}`,
        from: accountOf(from),
        to: accountOf(to),
        amountCents,
      });
      if (!posted) return;
      const [payer, payee] = [await this.get(from, tx), await this.get(to, tx)];
      if (payer.balanceCents < amountCents) {
        throw new ConflictException(`Wallet ${from} has less than ${amountCents} cents`);
      }
      const update = 'UPDATE wallets SET balance_cents = $2 WHERE name = $1';
      await tx.query(update, [from, payer.balanceCents - amountCents]);
      await tx.query(update, [to, payee.balanceCents + amountCents]);
    });
  }

  async get(name: string, sql: Sql = this.database): Promise<Wallet> {
    const [wallet] = await sql.query<Wallet>(
      'SELECT name, balance_cents AS "balanceCents" FROM wallets WHERE name = $1',
      [name],
    );
    if (!wallet) throw new NotFoundException(`There is no wallet ${name}`);
    return wallet;
  }
}
