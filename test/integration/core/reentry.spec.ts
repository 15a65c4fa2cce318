import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { currentLock, MemoryLockStore } from 'nest-distributed-lock';
import { startApp } from '../../support/lock-app.js';
import { gate, until } from '../../support/until.js';

const start = (store = new MemoryLockStore()) => startApp({ store, defaults: { wait: 200 } });
/** How many calls a lock keeps alive behind it. */
const depthOf = (lock: object | undefined): number =>
  lock ? 1 + depthOf((lock as { outer?: object }).outer) : 0;
const BUSY = { code: 'LOCK_BUSY' };

describe('a nested call', () => {
  test('shares the lease and the token, and leaves the lock with its parent', async () => {
    const { locks } = await start();
    await locks.withLock('k', async (outer) => {
      expect(await locks.withLock('k', () => currentLock().fencingToken)).toBe(outer.fencingToken);
      expect(currentLock()).toBe(outer);
      expect((await locks.inspect('k')).held).toBe(true);
    });
    expect(() => currentLock()).toThrow('currentLock() works only while');
  });

  test('takes turns with its siblings under Promise.all', async () => {
    const { locks } = await start();
    const steps: string[] = [];
    const step = (name: string) =>
      locks.withLock('k', async () => {
        steps.push(`${name} in`);
        await locks.withLock('k', () => sleep(5));
        steps.push(`${name} out`);
      });
    await locks.withLock('k', () => Promise.all([step('a'), step('b')]));
    expect(steps).toEqual(['a in', 'a out', 'b in', 'b out']);
  });

  test('keeps the lock when it outlives its parent', async () => {
    const { locks } = await start();
    const end = gate();
    let orphan!: Promise<boolean>;
    await locks.withLock('k', () => {
      orphan = locks.withLock('k', (lock) => end.opened.then(() => lock.held));
    });
    expect(await locks.tryAcquire('k')).toBeNull();
    end.open();
    expect(await orphan).toBe(true);
    expect(await locks.tryAcquire('k')).not.toBeNull();
  });

  test.each([
    ['one key', () => 'k'],
    ['a key each', String],
  ])('may start the next without awaiting it, 30,000 times, on %s', async (_, keyOf) => {
    const { locks } = await start();
    const last = gate<number>();
    const calls: Promise<void>[] = [];
    const step = (n: number) =>
      void calls.push(
        locks.withLock(keyOf(n), (lock) => (n < 30_000 ? step(n + 1) : last.open(depthOf(lock)))),
      );
    step(0);
    expect(await last.opened).toBeLessThan(5);
    await Promise.all(calls);
    expect((await locks.list()).locks).toEqual([]);
  });

  test('acquires anew when it starts after the release', async () => {
    const { locks } = await start();
    const released = gate();
    let later!: Promise<number>;
    const first = await locks.withLock('k', (lock) => {
      later = released.opened.then(() => locks.withLock('k', (again) => again.fencingToken));
      return lock.fencingToken;
    });
    released.open();
    expect(await later).toBeGreaterThan(first);
  });

  test('waits like a stranger when either side says reentrant: false', async () => {
    const { locks } = await start();
    const nest = (outer: object, inner: object) =>
      locks.withLock('k', () => locks.withLock('k', () => 1, inner), outer);
    await expect(nest({}, { reentrant: false })).rejects.toMatchObject(BUSY);
    await expect(nest({ reentrant: false }, {})).rejects.toMatchObject(BUSY);
  });

  test('does not re-enter through acquire(), another app or an event listener', async () => {
    const store = new MemoryLockStore();
    const [{ locks }, other] = [await start(store), await start(store)];
    const fromListener = gate<Promise<unknown>>();
    const listener = locks.events$.subscribe((event) => {
      if (event.type !== 'acquired' || event.key !== 'inner') return;
      listener.unsubscribe();
      fromListener.open(locks.withLock('k', () => 'entered', { wait: 0, onBusy: () => 'busy' }));
    });
    await locks.withLock('k', async () => {
      await expect(locks.acquire('k')).rejects.toMatchObject(BUSY);
      await expect(other.locks.withLock('k', () => 1)).rejects.toMatchObject(BUSY);
      await locks.withLock('inner', () => 1);
      expect(await fromListener.opened).toBe('busy');
    });
  });

  test('does not run under a lease that its parent has lost', async () => {
    const { locks } = await start();
    const call = locks.withLock(
      'k',
      async (lock) => {
        await until(() => !lock.held);
        await locks.withLock('k', () => 'ran');
      },
      { ttl: 100, watchdog: false },
    );
    await expect(call).rejects.toMatchObject({
      code: 'LOCK_LOST',
      cause: { code: 'LOCK_UNAVAILABLE' },
    });
  });

  test("is not answered by its parent's onBusy", async () => {
    const { locks } = await start();
    await locks.acquire('other');
    const call = locks.withLock('k', () => locks.withLock('other', () => 1), { onBusy: () => 0 });
    await expect(call).rejects.toMatchObject(BUSY);
  });

  test('may read inside a write, and is refused at once for a write inside a read', async () => {
    const { locks } = await start();
    const read = { mode: 'read' } as const;
    expect(await locks.withLock('k', () => locks.withLock('k', () => 'ran', read))).toBe('ran');
    const upgrade = locks.withLock(
      'k',
      () => locks.withLocks(['a', 'k'], () => 'ran', { wait: '1h' }),
      read,
    );
    await expect(upgrade).rejects.toMatchObject({ code: 'LOCK_USAGE' });
    expect((await locks.list()).locks).toEqual([]);
  });

  test('re-enters the permit that its parent has, unless it skips that slot', async () => {
    const { locks } = await start();
    const slotOf = (skipSlots?: number[]) =>
      locks.withLock('k', (lock) => lock.slot, { permits: 2, skipSlots });
    for (const slot of [0, 1]) {
      const inner = locks.withLock('k', async () => [await slotOf(), await slotOf([slot])], {
        permits: 2,
        skipSlots: [1 - slot],
      });
      expect(await inner).toEqual([slot, 1 - slot]);
    }
  });
});
