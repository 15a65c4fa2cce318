import { Injectable } from '@nestjs/common';
import { firstValueFrom, Subject, throwError, timeout } from 'rxjs';
import type { Engine } from '../core/engine.js';
import { LockUnavailableError } from '../core/errors.js';
import type { Lock } from '../core/lock.js';
import type { Settings } from '../core/settings.js';
import { knownApps } from './app-registry.js';
import type { LockedMethod } from './locked-method.js';
import { lockedObservable } from './locked-observable.js';
import type { MethodLock } from './method-lock.js';

const BOOT_TIMEOUT = 30_000;

/**
 * Builds the key, acquires, runs the method and releases. The decorator calls it directly: Nest
 * would run it only on handlers, and before the pipes that produce the arguments.
 *
 * It has no dependencies, so a provider with a locked method can supply the module's options.
 */
@Injectable()
export class DistributedLockInterceptor {
  #engine: Engine | undefined;
  readonly #connected = new Subject<void>();
  readonly #settings = new WeakMap<MethodLock, Settings>();
  readonly #reviewed = new WeakSet<LockedMethod>();

  constructor() {
    knownApps.add(this);
  }

  /** Starts serving calls, those that have waited for the boot first. */
  connect(engine: Engine): void {
    this.#engine = engine;
    this.#connected.next();
  }

  /** Checks a method's locks against the app's defaults and stores, and its other decorators. */
  review(method: LockedMethod, engine: Engine): void {
    if (this.#reviewed.has(method)) return;
    for (const lock of method.locks) {
      try {
        const warning = lock.review(method, this.#settingsOf(lock, engine));
        if (warning) engine.reporter.log('warn', warning);
      } catch (error) {
        throw engine.misuse(error, lock.name);
      }
    }
    this.#reviewed.add(method);
  }

  /** Gives a promise of the method's result, or an Observable if the lock says so. */
  invoke(lock: MethodLock, args: unknown[], method: (lock: Lock) => unknown): unknown {
    if (!lock.observable) return this.#run(lock, args, method);
    return lockedObservable(
      (body, unsubscribed) => this.#run(lock, args, body, unsubscribed),
      method,
    );
  }

  #run(
    lock: MethodLock,
    args: unknown[],
    body: (lock: Lock) => unknown,
    unsubscribed?: AbortSignal,
  ): Promise<unknown> {
    const engine = this.#engine;
    if (!engine) return this.#boot(lock).then(() => this.#run(lock, args, body, unsubscribed));
    try {
      let settings = engine.settingsFor(lock.optionsFor(args), this.#settingsOf(lock, engine));
      if (unsubscribed) {
        const signal = settings.signal
          ? AbortSignal.any([settings.signal, unsubscribed])
          : unsubscribed;
        settings = { ...settings, signal };
      }
      return engine.run(settings, lock.keysFor(args), body);
    } catch (error) {
      return Promise.reject(engine.misuse(error, lock.name));
    }
  }

  #settingsOf(lock: MethodLock, engine: Engine): Settings {
    let settings = this.#settings.get(lock);
    if (!settings) this.#settings.set(lock, (settings = engine.settingsFor(lock.options)));
    return settings;
  }

  /** Another provider's factory can call a locked method while the stores are being opened. */
  #boot({ name }: MethodLock): Promise<void> {
    const tooLate = (): Error =>
      new LockUnavailableError(
        `${name} waited ${BOOT_TIMEOUT} ms for RedisLockModule to start. Do its options wait for this call?`,
      );
    return firstValueFrom(
      this.#connected.pipe(timeout({ first: BOOT_TIMEOUT, with: () => throwError(tooLate) })),
    );
  }
}
