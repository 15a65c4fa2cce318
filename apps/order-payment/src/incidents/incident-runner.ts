import { randomUUID } from 'node:crypto';
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import { BadGatewayException, Inject, Injectable, Logger } from '@nestjs/common';
import { DistributedLock, LockError, LockLostError, LockService } from 'nest-distributed-lock';
import { z } from 'zod';
import { CONFIG } from '../config.js';
import type { Config } from '../config.js';
import { Id } from '../fields.js';
import { DuplicateCallback } from './duplicate-callback.js';
import { FlashSale } from './flash-sale.js';
import { Choice } from './incident.js';
import type { Incident, IncidentName } from './incident.js';
import { OutlastedLease } from './outlasted-lease.js';
import { Timeline } from './timeline.js';

/** One instance's share of a run. */
export const Part = z.object({ choice: Choice, id: Id, callers: z.int().min(0).max(1000) });
export type Part = z.infer<typeof Part>;

export type Send = (line: object) => void;

/** Any instance can lead a run: it hands out the parts over HTTP and merges what comes back. */
@Injectable()
export class IncidentRunner {
  private readonly logger = new Logger(IncidentRunner.name);
  private readonly incidents: Record<IncidentName, Incident>;

  constructor(
    @Inject(CONFIG) private readonly config: Config,
    private readonly locks: LockService,
    duplicateCallback: DuplicateCallback,
    outlastedLease: OutlastedLease,
    flashSale: FlashSale,
  ) {
    this.incidents = {
      'duplicate-callback': duplicateCallback,
      'slow-risk-check': outlastedLease,
      'stalled-holder': outlastedLease,
      'flash-sale': flashSale,
    };
  }

  /** One run at a time, or each would spoil the other's timings. */
  @DistributedLock({ key: 'incident', wait: 0 })
  async lead(choice: Choice, send: Send): Promise<void> {
    const incident = this.incidents[choice.incident];
    const peers = this.config.INCIDENT_PEERS!;
    const run = { ...choice, id: randomUUID() };
    const shares = await incident.prepare(run, peers.length);
    const startedAt = Date.now();
    send({ type: 'started', at: startedAt, id: run.id });
    const parts = peers.map((peer, index) =>
      this.relay(peer, { choice, id: run.id, callers: shares[index]! }, send),
    );
    // If one part fails, the others still end before the lock is released.
    await Promise.allSettled(parts);
    await Promise.all(parts);
    const elapsedMs = Date.now() - startedAt;
    const callers = shares.reduce((sum, share) => sum + share);
    send({ type: 'findings', elapsedMs, callers, ...(await incident.findings(run)) });
  }

  async play({ choice, id, callers }: Part, send: Send): Promise<void> {
    const timeline = new Timeline(this.config.INSTANCE_NAME, send);
    const call = this.incidents[choice.incident].caller({ ...choice, id }, timeline);
    const subscription = this.locks.events$.subscribe((event) => {
      if ('key' in event && event.key.includes(id)) timeline.observe(event);
    });
    const calls = Array.from({ length: callers }, () =>
      call().catch((error: unknown) => this.endingOf(error)),
    );
    timeline.end(await Promise.all(calls));
    subscription.unsubscribe();
  }

  private endingOf(error: unknown): string {
    if (error instanceof LockLostError && typeof error.result === 'string') {
      return `${error.result}, with LockLostError`;
    }
    if (error instanceof LockError) return `failed with ${error.code}`;
    this.logger.error(error);
    return 'failed';
  }

  private async relay(peer: string, part: Part, send: Send): Promise<void> {
    try {
      const response = await fetch(new URL('/incidents/parts', peer), {
        method: 'POST',
        headers: { 'content-type': 'application/json' },
        body: JSON.stringify(part),
        signal: AbortSignal.timeout(120_000),
      });
      if (!response.ok) throw new Error(`it answered ${response.status}`);
      for await (const line of createInterface(Readable.fromWeb(response.body!))) {
        send(JSON.parse(line) as object);
      }
    } catch (error) {
      throw new BadGatewayException(`The instance at ${peer} failed: ${(error as Error).message}`);
    }
  }
}
