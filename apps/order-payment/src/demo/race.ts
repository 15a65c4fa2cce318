import { randomUUID } from 'node:crypto';
import type { Posting } from '../ledger/ledger.js';
import type { Order } from '../orders/order.js';
import type { PaymentCallback } from '../payments/providers.js';
import { signedHeaders } from '../payments/signature.js';

const COPIES = 100;

/** Has every instance pay one order, floods them with its callback, and prints the outcome. */
export async function raceForOneOrder(urls: string[], secret: string): Promise<void> {
  const request = async <Reply>(url: string, json?: object): Promise<Reply> => {
    const body = JSON.stringify(json);
    const init = json && { method: 'POST', headers: signedHeaders(secret, body), body };
    const response = await fetch(url, init);
    if (!response.ok) throw new Error(`${url} gave ${response.status} ${await response.text()}`);
    return (await response.json()) as Reply;
  };

  const [home] = urls;
  const id = randomUUID();
  const sku = `kettle-${id.slice(0, 8)}`;
  await request(`${home}/products`, { sku, priceCents: 4999, stock: 10 });
  const { totalCents } = await request<Order>(`${home}/orders`, {
    id,
    customer: 'demo',
    sku,
    quantity: 1,
  });
  console.log(`\nAll ${urls.length} instances are asked to pay order ${id} at once.`);
  const payment = { card: 'gateway-silent' };
  await Promise.all(urls.map((url) => request(`${url}/orders/${id}/pay`, payment)));

  console.log(`Then ${COPIES} copies of its payment callback arrive at once:`);
  const callback: PaymentCallback = { orderId: id, amountCents: totalCents, outcome: 'paid' };
  const replies = await Promise.all(
    Array.from({ length: COPIES }, (_, copy) =>
      request<{ applied: boolean }>(`${urls[copy % urls.length]}/payments/callback`, callback),
    ),
  );
  for (const index of urls.keys()) {
    const own = replies.filter((_, copy) => copy % urls.length === index);
    const applied = own.filter((reply) => reply.applied).length;
    console.log(`  app${index + 1}: ${applied} applied, ${own.length - applied} duplicates`);
  }

  const postings = await request<Posting[]>(`${home}/ledger?reference=payment:${id}`);
  const { status } = await request<Order>(`${home}/orders/${id}`);
  const { stock } = await request<{ stock: number }>(`${home}/products/${sku}`);
  console.log(`\nThe order is ${status}, and stock went from 10 to ${stock}.`);
  console.log(`Charges in the ledger: ${postings.length}`);
  for (const { reference, from, to, amountCents } of postings) {
    console.log(`  ${reference}  ${from} -> ${to}  ${amountCents} cents`);
  }
}
