import { beforeEach, describe, expect, it, jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { currentLock, DistributedLock, LockBusyError, LockLostError } from 'nest-distributed-lock';
import { TestLocks } from 'nest-distributed-lock/testing';
import {
  defer,
  finalize,
  lastValueFrom,
  map,
  NEVER,
  of,
  retry,
  Subject,
  throwError,
  timer,
  toArray,
} from 'rxjs';
import type { Observable } from 'rxjs';
import { until } from '../../support/until.js';

class Feed {
  @DistributedLock({ key: 'feed', observable: true })
  read<T>(source: Observable<T>) {
    return source;
  }

  @DistributedLock({ key: 'feed', observable: true, onBusy: () => 'cached' })
  readOrCached() {
    return of('fresh');
  }

  @DistributedLock({ key: 'outer', observable: true })
  @DistributedLock({ key: 'feed', observable: true })
  stacked(source: Observable<string[]>) {
    return source;
  }

  // @ts-expect-error: an Observable method must say so.
  @DistributedLock({ key: 'feed' })
  undeclared(source: Observable<unknown>) {
    return source;
  }
}

describe('a locked Observable method', () => {
  let locks: TestLocks;
  let feed: Feed;
  beforeEach(() => {
    Logger.overrideLogger(false);
    locks = new TestLocks();
    feed = locks.attach(new Feed());
  });

  it('is locked from subscribe, and released before the subscriber hears of completion', async () => {
    const source = new Subject<number>();
    const stream = feed.read(source);
    expect(locks.events).toEqual([]);
    const values = lastValueFrom(
      stream.pipe(
        toArray(),
        map((all) => [all, locks.held]),
      ),
    );
    await until(() => source.observed);
    source.next(1);
    source.next(2);
    expect(locks.held).toEqual(['feed']);
    source.complete();
    expect(await values).toEqual([[1, 2], []]);
  });

  it('is released on error, and locked anew for each subscription', async () => {
    const error = new Error('broken');
    await expect(lastValueFrom(feed.read(throwError(() => error)).pipe(retry(2)))).rejects.toBe(
      error,
    );
    expect([locks.acquired.length, locks.held]).toEqual([3, []]);
  });

  it('is released on unsubscribe, after the source has been torn down', async () => {
    const tearDown = jest.fn(() => locks.held);
    const subscription = feed.read(NEVER.pipe(finalize(tearDown))).subscribe();
    await until(() => locks.held.length > 0);
    await new Promise(setImmediate);
    subscription.unsubscribe();
    await until(() => locks.held.length === 0);
    expect(tearDown).toHaveLastReturnedWith(['feed']);
  });

  it('gives up the wait on unsubscribe, and never starts', async () => {
    const source = jest.fn(() => of(1));
    const rival = await locks.service.acquire('feed');
    feed.read(defer(source)).subscribe().unsubscribe();
    await until(() => locks.events.some(({ type }) => type === 'cancelled'));
    await rival.release();
    expect(await lastValueFrom(feed.read(of(2)))).toBe(2);
    expect(source).not.toHaveBeenCalled();
  });

  it('sees currentLock() in its operators, and holds stacked locks throughout', async () => {
    expect(await lastValueFrom(feed.read(timer(1).pipe(map(() => currentLock().key))))).toBe(
      'feed',
    );
    expect(await lastValueFrom(feed.stacked(timer(5).pipe(map(() => locks.held))))).toEqual([
      'feed',
      'outer',
    ]);
  });

  it('reports a busy or lost lock as its error, or emits what onBusy gives', async () => {
    locks.makeBusy('feed');
    await expect(lastValueFrom(feed.read(of(1)))).rejects.toThrow(LockBusyError);
    expect(await lastValueFrom(feed.readOrCached())).toBe('cached');
    locks.makeLost('feed');
    await expect(lastValueFrom(feed.read(of(1)))).rejects.toThrow(LockLostError);
  });

  it('is refused, and never subscribed, without observable: true', async () => {
    const source = jest.fn(() => of(1));
    await expect(feed.undeclared(defer(source))).rejects.toThrow(
      /Feed.undeclared.*observable: true/,
    );
    expect(source).not.toHaveBeenCalled();
    expect(locks.held).toEqual([]);
  });
});
