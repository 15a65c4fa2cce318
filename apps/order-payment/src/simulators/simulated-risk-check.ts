import { setTimeout as sleep } from 'node:timers/promises';
import { BadGatewayException, Injectable } from '@nestjs/common';
import type { RiskCheck } from '../payments/providers.js';
import { SLOW } from './test-cards.js';
import type { TestCard } from './test-cards.js';

@Injectable()
export class SimulatedRiskCheck implements RiskCheck {
  async approves(card: TestCard, signal?: AbortSignal): Promise<boolean> {
    await sleep(card === 'risk-slow' ? SLOW : 5, undefined, { signal });
    if (card === 'risk-down') throw new BadGatewayException('The risk check is down');
    return card !== 'risk-refused';
  }
}
