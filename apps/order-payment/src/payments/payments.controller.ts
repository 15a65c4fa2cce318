import { Body, Controller, HttpCode, Param, Post, UseGuards } from '@nestjs/common';
import { ApiHeader, ApiOkResponse } from '@nestjs/swagger';
import { z } from 'zod';
import { Id } from '../fields.js';
import { Order } from '../orders/order.js';
import { TestCard } from '../simulators/test-cards.js';
import { PaymentsService } from './payments.service.js';
import { PaymentCallback } from './providers.js';
import { SignatureGuard } from './signature.guard.js';

const Payment = z.strictObject({ card: TestCard });
const Receipt = z.object({ applied: z.boolean().describe('False for a duplicate') });

@Controller()
export class PaymentsController {
  constructor(private readonly payments: PaymentsService) {}

  @Post('orders/:id/pay')
  @HttpCode(200)
  @ApiOkResponse({ standardSchema: Order })
  pay(
    @Param({ schema: z.object({ id: Id }) }) { id }: { id: string },
    @Body({ schema: Payment }) { card }: z.infer<typeof Payment>,
  ): Promise<Order> {
    return this.payments.pay(id, card);
  }

  @Post('payments/callback')
  @HttpCode(200)
  @UseGuards(SignatureGuard)
  @ApiHeader({ name: 'X-Timestamp', required: true, description: 'Unix time, in seconds' })
  @ApiHeader({
    name: 'X-Signature',
    required: true,
    description: 'HMAC-SHA256 of `<timestamp>.<body>`, in lower-case hex',
  })
  @ApiOkResponse({ standardSchema: Receipt })
  async callback(
    @Body({ schema: PaymentCallback }) callback: PaymentCallback,
  ): Promise<z.infer<typeof Receipt>> {
    return { applied: await this.payments.settle(callback) };
  }
}
