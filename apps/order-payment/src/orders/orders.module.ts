import { Module } from '@nestjs/common';
import { CatalogModule } from '../catalog/catalog.module.js';
import { OrderRepository } from './order.repository.js';
import { OrdersController } from './orders.controller.js';
import { OrdersService } from './orders.service.js';

@Module({
  imports: [CatalogModule],
  controllers: [OrdersController],
  providers: [OrderRepository, OrdersService],
  exports: [OrderRepository, OrdersService],
})
export class OrdersModule {}
