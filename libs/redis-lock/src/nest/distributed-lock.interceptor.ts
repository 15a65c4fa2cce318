import { Inject, Injectable } from '@nestjs/common';
import type { Engine } from '../core/engine.js';
import type { Lock } from '../core/lock.js';
import type { Settings } from '../core/settings.js';
import { lockedObservable } from './locked-observable.js';
import type { MethodLock } from './method-lock.js';
import { LOCK_ENGINE } from './tokens.js';

/**
 * Builds the key, acquires, runs the method and releases. The decorator calls it directly: Nest
 * would run it only on handlers, and before the pipes that produce the arguments.
 */
@Injectable()
export class DistributedLockInterceptor {
  readonly #engine: Engine;
  readonly #settings = new WeakMap<MethodLock, Settings>();

  constructor(@Inject(LOCK_ENGINE) engine: Engine) {
    this.#engine = engine;
  }

  /** Checks a decorator's options against this app's defaults and stores. */
  prepare(lock: MethodLock): Settings {
    let settings = this.#settings.get(lock);
    try {
      if (!settings) this.#settings.set(lock, (settings = this.#engine.settingsFor(lock.options)));
    } catch (error) {
      throw this.#engine.misuse(error, lock.name);
    }
    return settings;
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
    try {
      let settings = engine.settingsFor(lock.optionsFor(args), this.prepare(lock));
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
}
