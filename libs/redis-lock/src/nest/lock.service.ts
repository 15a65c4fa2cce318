import { Inject, Injectable } from '@nestjs/common';
import type { Engine } from '../core/engine.js';
import { LockManager } from '../core/lock-manager.js';
import { LOCK_ENGINE } from './tokens.js';

/** Takes and inspects locks from code. Inject it anywhere: its module is global. */
@Injectable()
export class LockService extends LockManager {
  constructor(@Inject(LOCK_ENGINE) engine: Engine) {
    super(engine);
  }
}
