import { Body, Controller, Get, HttpCode, Param, Post } from '@nestjs/common';
import { ApiCreatedResponse, ApiOkResponse } from '@nestjs/swagger';
import { z } from 'zod';
import { Id } from '../fields.js';
import { NewOrder, Order } from './order.js';
import { OrderRepository } from './order.repository.js';
import { OrdersService } from './orders.service.js';

@Controller('orders')
export class OrdersController {
  constructor(
    private readonly service: OrdersService,
    private readonly orders: OrderRepository,
  ) {}

  @Post()
  @ApiCreatedResponse({ standardSchema: Order })
  create(@Body({ schema: NewOrder }) order: NewOrder): Promise<Order> {
    return this.service.create(order);
  }

  @Get(':id')
  @ApiOkResponse({ standardSchema: Order })
  get(@Param({ schema: z.object({ id: Id }) }) { id }: { id: string }): Promise<Order> {
    return this.orders.get(id);
  }

  @Post(':id/cancel')
  @HttpCode(200)
  @ApiOkResponse({ standardSchema: Order })
  cancel(@Param({ schema: z.object({ id: Id }) }) { id }: { id: string }): Promise<Order> {
    return this.service.close(id, 'cancelled');
  }
}
