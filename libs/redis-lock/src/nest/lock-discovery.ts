import type { DiscoveryService } from '@nestjs/core';
import { adoptedInstances } from './app-registry.js';
import type { DistributedLockInterceptor } from './distributed-lock.interceptor.js';
import { LockedMethod } from './locked-method.js';

/** Checks and encloses the locked methods of every class that the app will construct. */
export function prepareClasses(discovery: DiscoveryService, app: DistributedLockInterceptor): void {
  for (const { metatype, inject } of [...discovery.getProviders(), ...discovery.getControllers()]) {
    if (metatype && !inject) prepareMethods(metatype.prototype as object | undefined, app);
  }
}

/** Does the same for what factories and values provide, and ties each to this app. */
export function adoptInstances(discovery: DiscoveryService, app: DistributedLockInterceptor): void {
  for (const provider of discovery.getProviders()) {
    const instance = provider.instance as unknown;
    if (typeof instance !== 'object' || instance === null) continue;
    if (prepareMethods(Reflect.getPrototypeOf(instance), app)) adoptedInstances.set(instance, app);
  }
}

function prepareMethods(from: object | null | undefined, app: DistributedLockInterceptor): boolean {
  let found = false;
  for (let prototype = from; prototype; prototype = Reflect.getPrototypeOf(prototype)) {
    for (const [property, method] of LockedMethod.ownedBy(prototype) ?? []) {
      for (const lock of method.locks) app.prepare(lock);
      method.enclose(prototype, property);
      found = true;
    }
  }
  return found;
}
