import type { Redis } from 'ioredis';
import { Connection, isReplyError } from './connection.js';
import { Link } from './link.js';
import type { LinkSettings } from './link.js';
import { SentinelArbiter } from './sentinel-arbiter.js';
import type { Subscription, Topology } from './topology.js';

/** One primary: at a fixed address, or wherever Sentinel says. */
export class SingleTopology implements Topology {
  readonly links: readonly [Link];
  readonly tried: Promise<unknown>;
  readonly #subscriber: Connection;
  readonly #arbiter: SentinelArbiter | undefined;
  #channelDenied = false;

  constructor(template: Redis, settings: LinkSettings, { channel, onMessage }: Subscription) {
    const { context } = settings;
    this.#arbiter = template.options.sentinels ? new SentinelArbiter(template.options) : undefined;
    const link = new Link(template, settings, { arbiter: this.#arbiter });
    this.links = [link];
    let subscriberTried: () => void;
    this.tried = Promise.all([link.tried, new Promise<void>((done) => (subscriberTried = done))]);
    this.#subscriber = new Connection(template, context.timeout, {
      setUp: async () => {
        try {
          await this.#subscriber.client.subscribe(channel);
          this.#channelDenied = false;
        } catch (error) {
          if (!isReplyError(error) || error.message.startsWith('NOAUTH')) throw error;
          if (!this.#channelDenied) context.warn(`Waiters for locks will poll: ${error.message}`);
          this.#channelDenied = true;
        }
      },
      beat: () => this.#subscriber.client.ping(),
      changed: () => subscriberTried(),
    });
    this.#subscriber.client.on('message', (_channel: string, text: string) => onMessage(text));
  }

  get subscribed(): boolean {
    return !this.#subscriber.problem && !this.#channelDenied;
  }

  linkFor(): Link {
    return this.links[0];
  }

  close(): void {
    this.links[0].close();
    this.#subscriber.close();
    this.#arbiter?.close();
  }
}
