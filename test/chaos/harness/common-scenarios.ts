import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from '@jest/globals';
import { until } from '../../support/until.js';
import type { Experiment } from './experiment.js';
import type { StoreSpec } from './store-spec.js';
import { scenario } from './scenario.js';

export interface Target {
  /** The store's client port, on loopback. */
  port: number;
  /** A store that reaches the server at this port, which may be a proxy's. */
  storeAt(port: number): StoreSpec;
  /** Kills the server and starts it again. */
  restart(): Promise<unknown>;
}

export interface Traits {
  /** A ttl that the store honours. 2 s by default. */
  ttl?: number;
  /** How long after the ttl a dead holder's key may still be taken. 250 ms by default. */
  slack?: number;
}

/** The faults that every store must survive. */
export function commonScenarios(target: () => Target, { ttl = 2000, slack = 250 }: Traits = {}) {
  /** A holder behind a proxy, and a rival with a direct connection. */
  const pair = async (experiment: Experiment) => {
    const proxy = await experiment.proxy(target().port);
    const stores = [target().storeAt(proxy.port), target().storeAt(target().port)] as const;
    const [a, b] = await experiment.instancesOn(...stores);
    return { proxy, a, b };
  };
  const inScenario = (
    title: string,
    run: (parts: Awaited<ReturnType<typeof pair>>) => Promise<void>,
  ) => scenario(title, async (experiment) => run(await pair(experiment)), { ttl });

  inScenario('a waiter enters within the ttl of a killed holder', async ({ a, b }) => {
    await a.hold('k');
    const waiter = b.call('k', {}, 0);
    await sleep(ttl / 2);
    expect(waiter.seen('enter')).toBeUndefined();
    const killedAt = await a.kill();
    expect((await waiter.entered()).at - killedAt).toBeLessThanOrEqual(ttl + slack);
    expect(await waiter.finish()).toBe('ok');
  });

  inScenario(
    'a holder frozen past its ttl wakes to a lost lock and a refused write',
    async ({ a, b }) => {
      const holder = await a.hold('k');
      a.freeze();
      expect(await b.attempt('k')).toBe('ok');
      a.thaw();
      expect(await holder.finish()).toBe('LOCK_LOST');
      expect(holder.seen('exit')).toMatchObject({ held: false });
      expect(holder.seen('write')).toMatchObject({ accepted: false });
    },
  );

  inScenario(
    'a holder that is silently cut off is told before a rival enters',
    async ({ proxy, a, b }) => {
      const holder = await a.hold('k');
      const rival = b.call('k', {}, 0);
      await sleep(ttl / 2);
      proxy.hold();
      const { at: enteredAt } = await rival.entered();
      expect((await holder.when('told')).at).toBeLessThan(enteredAt);
      expect([await holder.finish(), await rival.finish()]).toEqual(['LOCK_LOST', 'ok']);
      proxy.heal();
      await until(async () => (await a.attempt('k')) === 'ok', 60_000);
    },
  );

  inScenario('a lost reply costs no lock and leaves no key', async ({ proxy, a, b }) => {
    /** The server acts on what it is sent, but the connection breaks before its reply is seen. */
    const loseReplies = async (ms: number) => {
      proxy.hold('replies');
      await sleep(ms);
      proxy.reset();
      proxy.heal();
    };
    expect(await a.attempt('k')).toBe('ok');
    const acquiring = loseReplies(200);
    const holder = await a.hold('k');
    await acquiring;
    // Long enough to swallow the reply to a renewal.
    await sleep(ttl / 6);
    await loseReplies(ttl / 3);
    await sleep(ttl);
    expect(await b.attempt('k', { wait: 0 })).toBe('LOCK_BUSY');
    const releasing = loseReplies(200);
    expect(await holder.finish()).toBe('ok');
    await releasing;
    expect(await b.attempt('k', { wait: ttl / 4 })).toBe('ok');
  });

  inScenario(
    'a restart of the server lets in no rival beside an untold holder',
    async ({ a, b }) => {
      const holder = await a.hold('k');
      await target().restart();
      const rival = b.call('k', { wait: 2 * ttl }, 200);
      await rival.when('end');
      await holder.finish();
      for (const instance of [a, b])
        await until(async () => (await instance.attempt('k')) === 'ok', 60_000);
    },
  );
}
