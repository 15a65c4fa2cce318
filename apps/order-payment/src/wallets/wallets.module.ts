import { Module } from '@nestjs/common';
import { LedgerModule } from '../ledger/ledger.module.js';
import { WalletsController } from './wallets.controller.js';
import { WalletsService } from './wallets.service.js';

@Module({ imports: [LedgerModule], controllers: [WalletsController], providers: [WalletsService] })
export class WalletsModule {}
