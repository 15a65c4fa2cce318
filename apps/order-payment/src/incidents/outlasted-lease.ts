import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import { LockService } from 'nest-distributed-lock';
import { orderKey } from '../orders/order.js';
import { RiskCheck } from '../payments/providers.js';
import { SLOW } from '../simulators/test-cards.js';
import { CarelessPayments } from './careless-payments.js';
import { spread } from './incident.js';
import type { Findings, Incident, Run } from './incident.js';
import type { Timeline } from './timeline.js';

type Name = 'slow-risk-check' | 'stalled-holder';

const OPTIONS = { name: 'incident.pay', ttl: 1500, wait: '30s' };
const USUAL_WORK_MS = 300;

/** Each instance pays the same order once, and the holder takes longer than its lease. */
@Injectable()
export class OutlastedLease implements Incident {
  constructor(
    private readonly locks: LockService,
    private readonly careless: CarelessPayments,
    private readonly risk: RiskCheck,
  ) {}

  async prepare({ id }: Run<Name>, instances: number): Promise<number[]> {
    await this.careless.createOrder(id);
    return spread(instances, instances);
  }

  caller({ id, variant }: Run<Name>, timeline: Timeline): () => Promise<string> {
    const stalls = variant === 'unfenced' || variant === 'fenced';
    const meanwhile = (attempt: number): Promise<unknown> =>
      stalls ? sleep(attempt === 1 ? SLOW : USUAL_WORK_MS) : this.risk.approves('risk-slow');
    const pay = (): Promise<string> =>
      this.careless.pay(id, timeline, { meanwhile, fenced: variant === 'fenced' });
    // A stall stops the watchdog too. A real one would also stop the instances in this process.
    const watchdog = variant === 'watchdog-on';
    return () => this.locks.withLock(orderKey(id), pay, { ...OPTIONS, watchdog });
  }

  findings({ id }: Run<Name>): Promise<Findings> {
    return this.careless.findings(id);
  }
}
