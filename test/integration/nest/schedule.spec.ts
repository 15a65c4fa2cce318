import { afterEach, describe, expect, it, jest } from '@jest/globals';
import type { Type } from '@nestjs/common';
import { Cron, Interval, ScheduleModule, Timeout } from '@nestjs/schedule';
import { DistributedLock, MemoryLockStore } from 'nest-distributed-lock';
import type { RedisLockModuleOptions } from 'nest-distributed-lock';
import { OncePerTick } from 'nest-distributed-lock/schedule';
import { AppProcess } from '../../support/app-process.js';
import { startApp } from '../../support/lock-app.js';
import { gate } from '../../support/until.js';
import type { Report } from './programs/child-app.js';
import { describeOnRedis } from './with-redis.js';

/** Apps with no scheduler, whose ticks the test fires at a time of its choice. */
async function instancesOf<Job extends { run(): Promise<unknown> }>(
  job: Type<Job>,
  options: RedisLockModuleOptions = {},
) {
  const store = new MemoryLockStore();
  const start = async () => {
    const { app, logs } = await startApp({ store, ...options }, { providers: [job] });
    const fireAt = (time: string) => {
      jest.spyOn(Date, 'now').mockReturnValue(Date.parse(`2030-01-01T${time}Z`));
      return app.get(job).run();
    };
    return { fireAt, logs };
  };
  return [await start(), await start()] as const;
}

afterEach(() => void jest.restoreAllMocks());

describe('@OncePerTick', () => {
  class Hourly {
    @OncePerTick({ key: 'hourly' })
    @Cron('0 0 * * * *', { timeZone: 'Asia/Kolkata' })
    async run() {
      return 'ran';
    }
  }

  it('knows a tick that fires late for the same tick, and skips it quietly', async () => {
    const [a, b] = await instancesOf(Hourly);
    expect(await a.fireAt('09:30:00.000')).toBe('ran');
    expect(await b.fireAt('09:30:07.400')).toBeUndefined();
    expect(await b.fireAt('10:30:00.002')).toBe('ran');
    expect([...a.logs, ...b.logs]).toEqual([]);
  });

  it('is not weakened by the defaults of the module', async () => {
    const [a, b] = await instancesOf(Hourly, { defaults: { permits: 2, minHold: '1h', retry: 5 } });
    expect(await a.fireAt('09:30:00')).toBe('ran');
    expect(await b.fireAt('09:30:00')).toBeUndefined();
    expect(await b.fireAt('10:30:00')).toBe('ran');
  });

  it('runs an interval once per period, whenever each instance started', async () => {
    class Poll {
      @Interval(10_000)
      @OncePerTick({ key: 'poll' })
      async run() {
        return 'ran';
      }
    }
    const [a, b] = await instancesOf(Poll);
    const outcomes = [];
    for (const tens of [0, 1]) {
      outcomes.push(await a.fireAt(`09:00:${tens}2`), await b.fireAt(`09:00:${tens}9`));
    }
    expect(outcomes).toEqual(['ran', undefined, 'ran', undefined]);
  });

  it('runs a job for one date once', async () => {
    class Launch {
      @Cron(new Date('2030-01-01T09:00:00Z'))
      @OncePerTick({ key: 'launch' })
      async run() {
        return 'ran';
      }
    }
    const [a, b] = await instancesOf(Launch);
    expect([await a.fireAt('09:00:00'), await b.fireAt('09:00:03')]).toEqual(['ran', undefined]);
  });

  it('does not run a failed tick again on a later instance', async () => {
    class Failing {
      @Cron('* * * * *')
      @OncePerTick({ key: 'failing' })
      async run() {
        throw new Error('no database');
      }
    }
    const [a, b] = await instancesOf(Failing);
    await expect(a.fireAt('09:00:00')).rejects.toThrow('no database');
    expect(await b.fireAt('09:00:00')).toBeUndefined();
  });

  it('skips a tick while the previous run goes on, and says so', async () => {
    const [started, done] = [gate(), gate<string>()];
    class Slow {
      @Cron('* * * * *')
      @OncePerTick({ key: 'slow', wait: 20 })
      run() {
        started.open();
        return done.opened;
      }
    }
    const [a, b] = await instancesOf(Slow);
    const first = a.fireAt('09:00:00');
    await started.opened;
    expect(await b.fireAt('09:01:00')).toBeUndefined();
    expect(b.logs).toEqual(['Slow.run skipped a tick: its previous run still has the lock']);
    done.open('ran');
    expect([await first, await b.fireAt('09:02:00')]).toEqual(['ran', 'ran']);
  });

  it('refuses a missing key, an unknown option and a method with no ticks', async () => {
    const define = (options: object) =>
      class Job {
        async run() {}
        static {
          OncePerTick(options as never)(Job.prototype, 'run', { value: async () => {} });
        }
      };
    expect(() => define({})).toThrow('Job.run: @OncePerTick needs a fixed key');
    expect(() => define({ key: 'k', minHold: 1 })).toThrow("Unknown option 'minHold'");
    class Once {
      @Timeout(1000)
      @OncePerTick({ key: 'once' })
      async run() {}
    }
    await expect(instancesOf(Once)).rejects.toThrow(/Once.run.* needs @Cron or @Interval/);
  });
});

describe('a scheduled method under @DistributedLock', () => {
  it('is pointed out once at boot, with the right spelling', async () => {
    class Jobs {
      @Cron('0 0 1 1 *')
      @DistributedLock({ key: 'a' })
      async waiting() {}

      @DistributedLock({ key: 'b', wait: 0 })
      @Interval(3_600_000)
      async unheld() {}

      @Cron('0 0 1 1 *')
      @DistributedLock({ key: 'c', wait: 0, minHold: '30s', onBusy: () => undefined })
      async spelledOut() {}

      @Cron('0 0 1 1 *')
      @OncePerTick({ key: 'd' })
      @DistributedLock({ key: 'ledger' })
      async stacked() {}
    }
    const { logs } = await startApp(
      { store: new MemoryLockStore() },
      { imports: [ScheduleModule.forRoot()], providers: [Jobs] },
    );
    expect(logs).toEqual([
      expect.stringMatching(/^Jobs.waiting .* every instance .* @OncePerTick\(\{ key \}\)/),
      expect.stringMatching(/^Jobs.unheld .* a late instance .* @OncePerTick/),
    ]);
  });
});

describeOnRedis('@OncePerTick on Redis', (redis) => {
  it('runs each tick of a one-second schedule once across skewed clocks and a crash', async () => {
    const start = (skew: number) =>
      new AppProcess<Report>('test/integration/nest/programs/job.ts', {
        redis: redis().url,
        ttl: 500,
        skew,
      });
    const instances = [start(2500), start(0), start(-2200)] as const;
    const [ahead, middle, behind] = instances;
    const runs = () =>
      instances.flatMap(({ reports }) => reports).filter(({ event }) => event !== 'ready');
    await Promise.all(
      instances.map((instance) => instance.report(({ event }) => event === 'ready')),
    );
    const from = ahead.reports.at(-1)!.second + 1;

    await ahead.report(({ second }) => second >= from + 3);
    ahead.signal('SIGUSR2');
    const hung = await ahead.report(({ event }) => event === 'hung');
    await ahead.kill();
    const to = hung.second + 4;
    await middle.report(({ second }) => second >= to);

    const ticks = runs()
      .map(({ second }) => second)
      .filter((second) => second >= from && second <= to);
    expect(ticks.sort()).toEqual(Array.from({ length: to - from + 1 }, (_, index) => from + index));
    expect(middle.output + behind.output).toBe('');
  }, 90_000);
});
