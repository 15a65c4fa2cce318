import { Redis } from 'ioredis';
import type { RedisOptions } from 'ioredis';
import type { Arbiter } from './replica-count.js';

const ANSWER_TIMEOUT = 500;
/** Sentinels ping every second, so an older reply means that the peer is out of reach. */
const FRESH_PING_MS = 2500;

type Report = Partial<Record<string, string>>;

/** Asks the configured Sentinels about the primary. */
export class SentinelArbiter implements Arbiter {
  readonly #name: string;
  readonly #sentinels: Redis[];

  constructor(options: RedisOptions) {
    this.#name = options.name!;
    this.#sentinels = options.sentinels!.map(({ host, port = 26379, family }) =>
      new Redis({
        host,
        port,
        family: family ?? options.family,
        username: options.sentinelUsername,
        password: options.sentinelPassword,
        tls:
          options.enableTLSForSentinelMode || options.sentinelTLS ? options.sentinelTLS : undefined,
        lazyConnect: true,
        enableReadyCheck: false,
        connectTimeout: 4 * ANSWER_TIMEOUT,
        commandTimeout: ANSWER_TIMEOUT,
        disconnectTimeout: 100,
        retryStrategy: null,
      }).on('error', () => undefined),
    );
  }

  async countReplicas(): Promise<number> {
    const views = this.#sentinels.map((sentinel) => this.#viewOf(sentinel));
    return Number((await Promise.any(views)).primary['num-slaves']);
  }

  /** No Sentinel that answers may disagree, and one must be in touch with most of the others. */
  async confirm(runId: string): Promise<boolean> {
    const answers = await Promise.allSettled(this.#sentinels.map((one) => this.#viewOf(one)));
    const views = answers.flatMap((answer) => (answer.status === 'fulfilled' ? answer.value : []));
    const disagrees = views.some(
      ({ primary }) => primary.runid !== runId || /failover|o_down/.test(primary.flags ?? ''),
    );
    const hasMajority = views.some(
      ({ primary, peers }) =>
        isFresh(primary) && peers.filter(isFresh).length + 1 > (peers.length + 1) / 2,
    );
    return hasMajority && !disagrees;
  }

  close(): void {
    for (const sentinel of this.#sentinels.splice(0)) sentinel.disconnect();
  }

  async #viewOf(sentinel: Redis): Promise<{ primary: Report; peers: Report[] }> {
    if (sentinel.status === 'end') sentinel.connect().catch(() => undefined);
    try {
      const [primary, peers] = await Promise.all([
        sentinel.call('sentinel', 'master', this.#name),
        sentinel.call('sentinel', 'sentinels', this.#name),
      ]);
      return { primary: toReport(primary), peers: (peers as unknown[]).map(toReport) };
    } catch (error) {
      sentinel.stream?.destroy();
      throw error;
    }
  }
}

function isFresh(report: Report): boolean {
  return Number(report['last-ok-ping-reply']) < FRESH_PING_MS;
}

function toReport(reply: unknown): Report {
  const fields = reply as string[];
  const report: Report = {};
  for (let index = 0; index < fields.length; index += 2) report[fields[index]!] = fields[index + 1];
  return report;
}
