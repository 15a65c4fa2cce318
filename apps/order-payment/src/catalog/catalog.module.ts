import { Module } from '@nestjs/common';
import { CatalogController } from './catalog.controller.js';
import { Coupons } from './coupons.js';
import { Products } from './products.js';

@Module({
  controllers: [CatalogController],
  providers: [Products, Coupons],
  exports: [Products, Coupons],
})
export class CatalogModule {}
