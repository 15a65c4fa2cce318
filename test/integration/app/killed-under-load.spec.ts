import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { describeWith } from '../../support/describe-with.js';
import { startSampleApp } from '../../support/sample-app.js';
import type { SampleApp } from '../../support/sample-app.js';
import { until } from '../../support/until.js';

const [ORDERS, STOCK, BUYERS, TRANSFERS] = [240, 150, 12, 120];
const WALLETS = ['a', 'b', 'c', 'd'];

describeWith(['redis', 'postgres'], 'three instances of the sample app', () => {
  let sample: SampleApp;
  let turn = 0;
  let cutOff = 0;

  beforeAll(async () => {
    sample = await startSampleApp({ LOCK_TTL: '2s' });
  });
  afterAll(() => sample?.stop());

  /** As a client behind a load balancer does: tries the next instance until one gives an answer. */
  function send(path: string, json: object) {
    return until(async () => {
      const app = sample.apps[turn++ % 3]!;
      const reply = await app
        .post(path, json)
        .catch((error: Error & { cause?: { code: string } }) => {
          if (error.cause?.code !== 'ECONNREFUSED') cutOff++;
          throw error;
        });
      return reply.status < 500 && reply.body.code !== 'LOCK_BUSY' ? reply : undefined;
    }, 60_000);
  }

  async function inParallel(
    workers: number,
    jobs: number,
    job: (index: number) => Promise<unknown>,
  ) {
    let next = 0;
    const work = async () => {
      while (next < jobs) await job(next++);
    };
    await Promise.all(Array.from({ length: workers }, work));
  }

  /** Pays twice at once, and again until the callback has come, which a dead instance never sends. */
  async function buy(sku: string) {
    const id = randomUUID();
    await send('/orders', { id, customer: 'c', sku, quantity: 1 });
    const pay = () => send(`/orders/${id}/pay`, { card: 'ok' });
    await Promise.all([pay(), pay()]);
    await until(async () => (await pay()).body.status !== 'charging', 60_000);
  }

  function transfer(index: number) {
    const [from, to] = [WALLETS[index % 4], WALLETS[(index + 1 + (index % 3)) % 4]];
    return send('/transfers', { id: randomUUID(), from, to, amountCents: 1 + (index % 7) });
  }

  it('charge each order once, oversell nothing and balance, though one is killed', async () => {
    const { apps, postgres } = sample;
    const count = async (rows: string) => (await postgres.query(`SELECT 1 FROM ${rows}`)).length;
    const sku = await apps[0].addProduct(STOCK);
    for (const name of WALLETS) await send('/wallets', { name, balanceCents: 1000 });

    // One payment is certain to die with its lock held and its stock taken.
    const doomed = await apps[0].addOrder(sku);
    async function killOne() {
      await until(async () => (await count("orders WHERE status = 'paid'")) >= 10);
      const paying = apps[1]
        .post(`/orders/${doomed}/pay`, { card: 'gateway-slow' })
        .catch(() => 'cut off');
      await until(() => count(`orders WHERE id = '${doomed}' AND status = 'charging'`));
      await apps[1].kill();
      expect(await paying).toBe('cut off');
      await until(
        async () => (await send(`/orders/${doomed}/pay`, { card: 'ok' })).body.status === 'paid',
      );
    }
    await Promise.all([
      inParallel(BUYERS, ORDERS, () => buy(sku)),
      inParallel(2, TRANSFERS, transfer),
      killOne(),
    ]);

    expect(cutOff).toBeGreaterThan(0);
    expect(await postgres.query('SELECT stock FROM products')).toEqual([{ stock: 0 }]);
    const byStatus = await postgres.query(`
      SELECT status, count(*)::int AS orders, count(charge)::int AS charges, count(posting)::int AS postings
      FROM orders
      LEFT JOIN gateway_charges charge ON order_id = id AND charge.amount_cents = total_cents
      LEFT JOIN ledger posting ON reference = 'payment:' || id AND posting.amount_cents = total_cents
      GROUP BY status ORDER BY status`);
    expect(byStatus).toEqual([
      { status: 'created', orders: ORDERS + 1 - STOCK, charges: 0, postings: 0 },
      { status: 'paid', orders: STOCK, charges: STOCK, postings: STOCK },
    ]);
    expect(await count('ledger')).toBe(STOCK + TRANSFERS + WALLETS.length);
    const fromLedger = await postgres.query(`
      SELECT name, sum(CASE WHEN to_account = 'wallet:' || name THEN 1 ELSE -1 END * amount_cents) AS cents
      FROM wallets JOIN ledger ON 'wallet:' || name IN (from_account, to_account)
      GROUP BY name ORDER BY name`);
    const held = await postgres.query(
      'SELECT name, balance_cents AS cents FROM wallets ORDER BY name',
    );
    expect(held).toEqual(fromLedger);
    expect(held.reduce((sum, { cents }) => sum + Number(cents), 0)).toBe(4000);
  }, 180_000);
});
