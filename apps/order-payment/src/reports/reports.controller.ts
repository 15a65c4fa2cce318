import { Controller, Get } from '@nestjs/common';
import { ApiOkResponse } from '@nestjs/swagger';
import { z } from 'zod';
import { Bestsellers, BestsellersService } from './bestsellers.service.js';
import { SalesReport, SalesReportsService } from './sales-reports.service.js';

@Controller()
export class ReportsController {
  constructor(
    private readonly reports: SalesReportsService,
    private readonly bestsellers: BestsellersService,
  ) {}

  @Get('reports')
  @ApiOkResponse({ standardSchema: z.array(SalesReport) })
  listReports(): Promise<SalesReport[]> {
    return this.reports.list();
  }

  @Get('bestsellers')
  @ApiOkResponse({ standardSchema: Bestsellers })
  listBestsellers(): Promise<Bestsellers> {
    return this.bestsellers.list();
  }
}
