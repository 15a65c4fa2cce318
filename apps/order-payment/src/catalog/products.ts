import { ConflictException, Injectable, NotFoundException } from '@nestjs/common';
import { Database } from '../database/database.js';
import type { Transaction } from '../database/database.js';
import type { Product } from './catalog.schemas.js';

@Injectable()
export class Products {
  constructor(private readonly database: Database) {}

  async add(product: Product): Promise<Product> {
    const [added] = await this.database.query(
      `INSERT INTO products (sku, price_cents, stock) VALUES ($1, $2, $3)
       ON CONFLICT DO NOTHING RETURNING sku`,
      [product.sku, product.priceCents, product.stock],
    );
    if (!added) throw new ConflictException(`Product ${product.sku} already exists`);
    return product;
  }

  async get(sku: string): Promise<Product> {
    const [product] = await this.database.query<Product>(
      'SELECT sku, price_cents AS "priceCents", stock FROM products WHERE sku = $1',
      [sku],
    );
    if (!product) throw new NotFoundException(`There is no product ${sku}`);
    return product;
  }

  async changeStock(tx: Transaction, sku: string, change: number): Promise<void> {
    const [changed] = await tx.query(
      'UPDATE products SET stock = stock + $2 WHERE sku = $1 AND stock + $2 >= 0 RETURNING sku',
      [sku, change],
    );
    if (!changed) throw new ConflictException(`There is not enough of ${sku} in stock`);
  }
}
