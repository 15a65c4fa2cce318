import { Module } from '@nestjs/common';
import { BestsellersService } from './bestsellers.service.js';
import { ReportsController } from './reports.controller.js';
import { SalesReportsService } from './sales-reports.service.js';

@Module({ controllers: [ReportsController], providers: [SalesReportsService, BestsellersService] })
export class ReportsModule {}
