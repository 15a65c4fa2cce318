import type { LockedMethod } from './locked-method.js';

/** What `@Cron` was given, as far as it decides when the job runs. */
export interface CronSchedule {
  readonly cronTime: string | Date;
  readonly timeZone?: string;
  readonly utcOffset?: number;
}

/** What `@Interval` was given. */
export interface IntervalSchedule {
  readonly timeout: number;
}

/** Reads the metadata of `@nestjs/schedule` by name, since that package is optional. */
export function scheduleOf({ current }: LockedMethod): CronSchedule | IntervalSchedule | undefined {
  if (!current) return undefined;
  return (Reflect.getMetadata('SCHEDULE_CRON_OPTIONS', current) ??
    Reflect.getMetadata('SCHEDULE_INTERVAL_OPTIONS', current)) as
    CronSchedule | IntervalSchedule | undefined;
}
