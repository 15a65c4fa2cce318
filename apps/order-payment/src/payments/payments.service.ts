import { ConflictException, HttpException, HttpStatus, Injectable } from '@nestjs/common';
import { currentLock, DistributedLock } from 'nest-distributed-lock';
import { Database } from '../database/database.js';
import { Ledger } from '../ledger/ledger.js';
import { checkMove, orderKey } from '../orders/order.js';
import type { Order } from '../orders/order.js';
import { OrderRepository } from '../orders/order.repository.js';
import { OrdersService } from '../orders/orders.service.js';
import { PaymentGateway, RiskCheck } from './providers.js';
import type { PaymentCallback } from './providers.js';

@Injectable()
export class PaymentsService {
  constructor(
    private readonly database: Database,
    private readonly orders: OrderRepository,
    private readonly ordersService: OrdersService,
    private readonly ledger: Ledger,
    private readonly risk: RiskCheck,
    private readonly gateway: PaymentGateway,
  ) {}

  /** Safe to repeat after any failure: an order that is charging only asks the gateway again. */
  @DistributedLock({ key: ([orderId]) => orderKey(orderId), maxHold: '1 min' })
  async pay(orderId: string, card: string): Promise<Order> {
    const { signal } = currentLock();
    let order = await this.orders.get(orderId);
    if (order.status === 'paid') return order;
    if (order.status !== 'charging') {
      checkMove(order, 'charging');
      if (!(await this.risk.approves(card, signal))) {
        throw new HttpException('The risk check refused this card', HttpStatus.PAYMENT_REQUIRED);
      }
      order = await this.ordersService.deductStock(order);
    }
    await this.gateway.charge(order, card, signal);
    return order;
  }

  /** Gives whether this copy of the callback was the one that took effect. */
  @DistributedLock({ key: ([callback]) => orderKey(callback.orderId) })
  async settle({ orderId, amountCents, outcome }: PaymentCallback): Promise<boolean> {
    const order = await this.orders.get(orderId);
    if (amountCents !== order.totalCents) {
      throw new ConflictException(`Order ${orderId} costs ${order.totalCents} cents`);
    }
    if (order.status === outcome) return false;
    if (outcome === 'declined') {
      await this.ordersService.close(orderId, outcome);
      return true;
    }
    return this.database.transaction(async (tx) => {
      const posting = {
        reference: `payment:${orderId}`,
        from: 'gateway',
        to: 'sales',
        amountCents,
      };
      const posted = await this.ledger.post(tx, posting);
      if (posted) await this.orders.move(tx, order, outcome);
      return posted;
    });
  }
}
