import { setTimeout as sleep } from 'node:timers/promises';
import { BadGatewayException, Inject, Injectable, Logger } from '@nestjs/common';
import type { OnModuleDestroy } from '@nestjs/common';
import { defer, retry, Subject, takeUntil } from 'rxjs';
import { CONFIG, urlOf } from '../config.js';
import type { Config } from '../config.js';
import { Database } from '../database/database.js';
import type { Order } from '../orders/order.js';
import type { PaymentCallback, PaymentGateway } from '../payments/providers.js';
import { signedHeaders } from '../payments/signature.js';
import { SLOW } from './test-cards.js';
import type { TestCard } from './test-cards.js';

@Injectable()
export class SimulatedGateway implements PaymentGateway, OnModuleDestroy {
  private readonly logger = new Logger(SimulatedGateway.name);
  private readonly closing = new Subject<void>();

  constructor(
    @Inject(CONFIG) private readonly config: Config,
    private readonly database: Database,
  ) {}

  async charge(order: Order, card: TestCard, signal?: AbortSignal): Promise<void> {
    await sleep(card === 'gateway-slow' ? SLOW : 5, undefined, { signal });
    if (card === 'gateway-down') throw new BadGatewayException('The gateway is down');
    // A repeated request finds the first one's charge, and its callback is sent again.
    const [charge] = await this.database.query<PaymentCallback>(
      `INSERT INTO gateway_charges (order_id, amount_cents, outcome) VALUES ($1, $2, $3)
       ON CONFLICT (order_id) DO UPDATE SET outcome = gateway_charges.outcome
       RETURNING order_id AS "orderId", amount_cents AS "amountCents", outcome`,
      [order.id, order.totalCents, card === 'gateway-declined' ? 'declined' : 'paid'],
    );
    if (card === 'gateway-reply-lost') throw new BadGatewayException('The gateway did not answer');
    if (card !== 'gateway-silent') this.deliver(charge!);
  }

  onModuleDestroy(): void {
    this.closing.next();
  }

  private deliver(callback: PaymentCallback): void {
    defer(() => this.send(JSON.stringify(callback)))
      .pipe(retry({ count: 10, delay: 1000 }), takeUntil(this.closing))
      .subscribe({
        error: (error: Error) =>
          this.logger.warn(`Gave up on the callback of ${callback.orderId}: ${error.message}`),
      });
  }

  private async send(body: string): Promise<void> {
    const { CALLBACK_SECRET, CALLBACK_URL = `${urlOf(this.config)}/payments/callback` } =
      this.config;
    const response = await fetch(CALLBACK_URL, {
      method: 'POST',
      headers: signedHeaders(CALLBACK_SECRET, body),
      body,
      signal: AbortSignal.timeout(10_000),
    });
    await response.arrayBuffer();
    if (!response.ok) throw new Error(`the answer was ${response.status}`);
  }
}
