import { Inject, Optional } from '@nestjs/common';
import { LockUsageError } from '../core/errors.js';
import { processWide } from '../core/process-wide.js';
import type { DistributedLockInterceptor } from './distributed-lock.interceptor.js';
import { LOCK_INTERCEPTOR } from './tokens.js';

interface Registry {
  /** Every interceptor made, which tells a real one from a test's automatic mock. */
  readonly known: WeakSet<DistributedLockInterceptor>;
  readonly live: Set<DistributedLockInterceptor>;
  /** For instances that are frozen, and so cannot take the property. */
  readonly frozen: WeakMap<object, DistributedLockInterceptor>;
}

type Tied = { [LOCK_INTERCEPTOR]?: DistributedLockInterceptor } | undefined;

const registry = processWide<Registry>('apps', () => ({
  known: new WeakSet(),
  live: new Set(),
  frozen: new WeakMap(),
}));

export const { known: knownApps, live: liveApps } = registry;

/** Has Nest tell each instance of the class which app it belongs to. */
export function injectApp(prototype: object): void {
  Inject(LOCK_INTERCEPTOR)(prototype, LOCK_INTERCEPTOR);
  Optional()(prototype, LOCK_INTERCEPTOR);
  Object.defineProperty(prototype, LOCK_INTERCEPTOR, {
    configurable: true,
    set(this: object, app: DistributedLockInterceptor) {
      if (knownApps.has(app)) tieToApp(this, app);
    },
  });
}

/** The property is not enumerable, so that logs, copies and comparisons do not meet it. */
export function tieToApp(instance: object, app: DistributedLockInterceptor): void {
  const property = { value: app, configurable: true, writable: true };
  if (!Reflect.defineProperty(instance, LOCK_INTERCEPTOR, property)) {
    registry.frozen.set(instance, app);
  }
}

/** The interceptor of the app that the instance belongs to, or else of the only live app. */
export function interceptorFor(instance: unknown, method: string): DistributedLockInterceptor {
  const tied = (instance as Tied)?.[LOCK_INTERCEPTOR] ?? registry.frozen.get(instance as object);
  if (tied) return tied;
  if (liveApps.size === 1) return liveApps.values().next().value!;
  throw new LockUsageError(
    liveApps.size === 0
      ? `${method} takes a lock, but no running app imports RedisLockModule.forRoot()`
      : `${method} was called on an object that Nest did not create, while ${liveApps.size} apps are running`,
  );
}
