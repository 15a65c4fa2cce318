import { LockUsageError } from '../core/errors.js';
import type { DistributedLockInterceptor } from './distributed-lock.interceptor.js';
import { LOCK_INTERCEPTOR } from './tokens.js';

interface Registry {
  readonly live: Set<DistributedLockInterceptor>;
  /** For providers that Nest did not construct, and so could not inject into. */
  readonly adopted: WeakMap<object, DistributedLockInterceptor>;
}

const registry = ((globalThis as Record<symbol, Registry | undefined>)[
  Symbol.for('nest-distributed-lock.apps')
] ??= { live: new Set(), adopted: new WeakMap() });

export const { live: liveApps, adopted: adoptedInstances } = registry;

/** The interceptor of the app that the instance belongs to, or else of the only live app. */
export function interceptorFor(instance: unknown, method: string): DistributedLockInterceptor {
  const injected = (instance as { [LOCK_INTERCEPTOR]?: DistributedLockInterceptor } | undefined)?.[
    LOCK_INTERCEPTOR
  ];
  const known = injected ?? adoptedInstances.get(instance as object);
  if (known) return known;
  if (liveApps.size === 1) return liveApps.values().next().value!;
  throw new LockUsageError(
    liveApps.size === 0
      ? `${method} has @DistributedLock, but no running app imports RedisLockModule.forRoot()`
      : `${method} was called on an object that Nest did not create, while ${liveApps.size} apps are running`,
  );
}
