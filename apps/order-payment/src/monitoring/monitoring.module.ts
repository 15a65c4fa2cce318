import { Module } from '@nestjs/common';
import { TerminusModule } from '@nestjs/terminus';
import { LockHealthIndicator } from 'nest-distributed-lock/terminus';
import { MonitoringController } from './monitoring.controller.js';

@Module({
  imports: [TerminusModule],
  controllers: [MonitoringController],
  providers: [LockHealthIndicator],
})
export class MonitoringModule {}
