import { Controller, Get, Query } from '@nestjs/common';
import { ApiOkResponse } from '@nestjs/swagger';
import { z } from 'zod';
import { Ledger, Posting } from './ledger.js';

const Filter = z.strictObject({
  reference: z
    .string()
    .regex(/^[\w:.@-]{1,100}$/, 'must be a reference, such as payment:<order id>')
    .optional(),
});

@Controller('ledger')
export class LedgerController {
  constructor(private readonly ledger: Ledger) {}

  @Get()
  @ApiOkResponse({ standardSchema: z.array(Posting) })
  list(@Query({ schema: Filter }) { reference }: z.infer<typeof Filter>): Promise<Posting[]> {
    return this.ledger.list(reference);
  }
}
