import { setMaxListeners } from 'node:events';
import { Inject, Injectable, Scope } from '@nestjs/common';
import type { DiscoveryService } from '@nestjs/core';
import { firstValueFrom, from, of, timeout } from 'rxjs';
import type { Engine } from '../../core/engine.js';
import { LockUsageError } from '../../core/errors.js';
import { naming } from '../distributed-lock.decorator.js';
import { LEADER_ELECTION, LOCK_ENGINE } from '../tokens.js';
import { Campaign } from './campaign.js';
import type { Election } from './leader-election.decorator.js';
import type { LeaderCandidate } from './leadership.js';

/** The campaigns of an app's `@LeaderElection` providers. */
@Injectable()
export class Elections {
  readonly #engine: Engine;
  readonly #stop = new AbortController();
  #campaigns: Promise<void>[] = [];
  #stopped: Promise<unknown> | undefined;

  constructor(@Inject(LOCK_ENGINE) engine: Engine) {
    this.#engine = engine;
    setMaxListeners(0, this.#stop.signal);
  }

  get started(): boolean {
    return this.#campaigns.length > 0;
  }

  /** Checks every candidate before any of them runs. */
  start(discovery: DiscoveryService): void {
    const campaigns = new Map<object, Campaign>();
    for (const provider of [...discovery.getProviders(), ...discovery.getControllers()]) {
      const candidate = provider.instance as LeaderCandidate | undefined;
      if (typeof candidate !== 'object' || candidate === null) continue;
      const election = Reflect.getMetadata(LEADER_ELECTION, candidate) as Election | undefined;
      if (!election) continue;
      naming(election.options.name!, () => {
        if (provider.scope === Scope.TRANSIENT || !provider.isDependencyTreeStatic()) {
          throw new LockUsageError('@LeaderElection needs a singleton provider');
        }
        campaigns.set(
          candidate,
          new Campaign(this.#engine, candidate, election, this.#stop.signal),
        );
      });
    }
    this.#campaigns = Array.from(campaigns.values(), (campaign) => campaign.run());
  }

  /** Ends every term, and gives the leaders `shutdownTimeout` to finish their hooks. */
  async stop(): Promise<void> {
    this.#stop.abort();
    if (!this.started) return;
    const patience = timeout({ first: this.#engine.shutdownTimeout, with: () => of(undefined) });
    await (this.#stopped ??= firstValueFrom(from(Promise.all(this.#campaigns)).pipe(patience)));
  }
}
