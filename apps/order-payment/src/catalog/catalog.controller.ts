import { Body, Controller, Get, Param, Post } from '@nestjs/common';
import { ApiCreatedResponse, ApiOkResponse } from '@nestjs/swagger';
import { z } from 'zod';
import { Name } from '../fields.js';
import { Coupon, NewCoupon, Product } from './catalog.schemas.js';
import { Coupons } from './coupons.js';
import { Products } from './products.js';

@Controller()
export class CatalogController {
  constructor(
    private readonly products: Products,
    private readonly coupons: Coupons,
  ) {}

  @Post('products')
  @ApiCreatedResponse({ standardSchema: Product })
  addProduct(@Body({ schema: Product }) product: Product): Promise<Product> {
    return this.products.add(product);
  }

  @Get('products/:sku')
  @ApiOkResponse({ standardSchema: Product })
  getProduct(
    @Param({ schema: z.object({ sku: Name }) }) { sku }: { sku: string },
  ): Promise<Product> {
    return this.products.get(sku);
  }

  @Post('coupons')
  @ApiCreatedResponse({ standardSchema: Coupon })
  addCoupon(@Body({ schema: NewCoupon }) coupon: NewCoupon): Promise<Coupon> {
    return this.coupons.add(coupon);
  }

  @Get('coupons/:code')
  @ApiOkResponse({ standardSchema: Coupon })
  getCoupon(
    @Param({ schema: z.object({ code: Name }) }) { code }: { code: string },
  ): Promise<Coupon> {
    return this.coupons.get(code);
  }
}
