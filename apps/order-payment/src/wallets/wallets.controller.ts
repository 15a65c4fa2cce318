import { Body, Controller, Get, Param, Post } from '@nestjs/common';
import { ApiCreatedResponse, ApiOkResponse } from '@nestjs/swagger';
import { z } from 'zod';
import { Name } from '../fields.js';
import { Transfer, Wallet } from './wallets.schemas.js';
import { WalletsService } from './wallets.service.js';

@Controller()
export class WalletsController {
  constructor(private readonly wallets: WalletsService) {}

  @Post('wallets')
  @ApiCreatedResponse({ standardSchema: Wallet })
  open(@Body({ schema: Wallet }) wallet: Wallet): Promise<Wallet> {
    return this.wallets.open(wallet);
  }

  @Get('wallets/:name')
  @ApiOkResponse({ standardSchema: Wallet })
  get(@Param({ schema: z.object({ name: Name }) }) { name }: { name: string }): Promise<Wallet> {
    return this.wallets.get(name);
  }

  @Post('transfers')
  @ApiCreatedResponse({ standardSchema: Transfer })
  async transfer(@Body({ schema: Transfer }) transfer: Transfer): Promise<Transfer> {
    await this.wallets.transfer(transfer);
    return transfer;
  }
}
