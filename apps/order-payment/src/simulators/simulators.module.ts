import { Module } from '@nestjs/common';
import { PaymentGateway, RiskCheck } from '../payments/providers.js';
import { SimulatedGateway } from './simulated-gateway.js';
import { SimulatedRiskCheck } from './simulated-risk-check.js';

/** Replace this module with the clients of your own gateway and risk check. */
@Module({
  providers: [
    { provide: PaymentGateway, useClass: SimulatedGateway },
    { provide: RiskCheck, useClass: SimulatedRiskCheck },
  ],
  exports: [PaymentGateway, RiskCheck],
})
export class SimulatorsModule {}
