import { Module } from '@nestjs/common';
import type { OnModuleInit } from '@nestjs/common';
import { CatalogModule } from '../catalog/catalog.module.js';
import { Database } from '../database/database.js';
import { migrate } from '../database/migrate.js';
import { LedgerModule } from '../ledger/ledger.module.js';
import { OrdersModule } from '../orders/orders.module.js';
import { PaymentsModule } from '../payments/payments.module.js';
import { SimulatorsModule } from '../simulators/simulators.module.js';
import { CarelessPayments } from './careless-payments.js';
import { DuplicateCallback } from './duplicate-callback.js';
import { FlashSale } from './flash-sale.js';
import { IncidentRunner } from './incident-runner.js';
import { IncidentsController } from './incidents.controller.js';
import { OutlastedLease } from './outlasted-lease.js';

/** The page at `/`, with code that is wrong on purpose. Leave this folder out of your copy. */
@Module({
  imports: [CatalogModule, LedgerModule, OrdersModule, PaymentsModule, SimulatorsModule],
  controllers: [IncidentsController],
  providers: [IncidentRunner, CarelessPayments, DuplicateCallback, OutlastedLease, FlashSale],
})
export class IncidentsModule implements OnModuleInit {
  constructor(private readonly database: Database) {}

  onModuleInit(): Promise<void> {
    return migrate(this.database, new URL('migrations/', import.meta.url));
  }
}
