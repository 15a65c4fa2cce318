import type { Redis } from 'ioredis';
import { Link } from './link.js';
import type { LinkSettings } from './link.js';
import { SentinelArbiter } from './sentinel-arbiter.js';
import type { Topology } from './topology.js';

/** One primary: at a fixed address, or wherever Sentinel says. */
export class SingleTopology implements Topology {
  readonly links: readonly [Link];
  readonly tried: Promise<unknown>;
  readonly #arbiter: SentinelArbiter | undefined;

  constructor(template: Redis, settings: LinkSettings) {
    this.#arbiter = template.options.sentinels ? new SentinelArbiter(template.options) : undefined;
    this.links = [new Link(template, settings, { arbiter: this.#arbiter })];
    this.tried = this.links[0].tried;
  }

  linkFor(): Link {
    return this.links[0];
  }

  close(): void {
    this.links[0].close();
    this.#arbiter?.close();
  }
}
