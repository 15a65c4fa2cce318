import { Inject, Optional } from '@nestjs/common';
import { LockUsageError } from '../core/errors.js';
import type { DistributedLockOptions, LockableMethod } from './decorator-options.js';
import { LockedMethod } from './locked-method.js';
import { MethodLock } from './method-lock.js';
import { LOCK_INTERCEPTOR } from './tokens.js';

/** A decorator that infers the method's type, so that `key` gets its arguments typed. */
export type LockDecorator<Method> = (
  target: object,
  property: string | symbol,
  descriptor: TypedPropertyDescriptor<Method>,
) => void;

/**
 * Runs the method once at a time per key, across all instances of the app.
 */
export function DistributedLock<Method extends LockableMethod>(
  options: DistributedLockOptions<NoInfer<Method>>,
): LockDecorator<Method> {
  return (target, property, descriptor) => {
    const isStatic = typeof target === 'function';
    const name = `${(isStatic ? target : target.constructor).name}.${String(property)}`;
    let lock;
    try {
      if (typeof descriptor?.value !== 'function') {
        throw new LockUsageError('@DistributedLock goes on a method');
      }
      lock = new MethodLock(options, name);
    } catch (error) {
      throw error instanceof LockUsageError
        ? new LockUsageError(`${name}: ${error.message}`)
        : error;
    }
    if (!isStatic && !LockedMethod.ownedBy(target)) {
      Inject(LOCK_INTERCEPTOR)(target, LOCK_INTERCEPTOR);
      Optional()(target, LOCK_INTERCEPTOR);
    }
    const method = descriptor.value as unknown as (...args: unknown[]) => unknown;
    descriptor.value = LockedMethod.at(target, property).add(lock, method) as unknown as Method;
  };
}
