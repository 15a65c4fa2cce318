import type { Cluster, Redis } from 'ioredis';
import type {
  Claim,
  Grant,
  KeyState,
  ListRequest,
  LockMode,
  LockStore,
  Refusal,
  StoreContext,
} from '../../core/store.js';
import { LockUsageError } from '../../core/errors.js';
import { asStoreError, StoreError } from '../../core/store-error.js';
import { readOptions } from '../../core/values.js';
import { KeyNames } from './key-names.js';
import type { Link } from './link.js';
import { readSource, SAFETY_READERS } from './options.js';
import type { RedisLockStoreOptions, Safety } from './options.js';
import { CHANNEL_PREFIX } from './protocol.js';
import type { AcquireReply, InspectReply, OperationName } from './protocol.js';
import { scanLocks } from './scan.js';
import { connect, isCluster, keyPrefixOf, toTemplate } from './topology.js';
import type { Topology } from './topology.js';
import { TrackedClaim } from './tracked-claim.js';

type Subject = Pick<Claim, 'key' | 'owner' | 'mode' | 'ttl'>;

const MESSAGE = /^(grant|revoke) (\d+) (\d+) (.*)$/s;
const PLACE = /^(\w+) \d+ (.*)$/s;

/** Locks on one Redis primary, Sentinel or Cluster. A store serves one app. */
export class RedisLockStore implements LockStore {
  readonly name: string = 'redis';
  readonly supports = { read: true, fair: true };
  protected topology!: Topology;
  readonly #template: Redis | Cluster;
  readonly #safety: Safety;
  readonly #claims = new Map<string, TrackedClaim>();
  #names!: KeyNames;
  #open = false;

  constructor(options: RedisLockStoreOptions) {
    const { redis, ...safety } = readOptions(options, { redis: readSource, ...SAFETY_READERS });
    this.#template = toTemplate(readSource(redis, 'redis'));
    this.#safety = safety;
  }

  async open(context: StoreContext): Promise<void> {
    if (this.#open) throw new LockUsageError('A RedisLockStore serves one app: make one for each');
    this.#open = true;
    const template = this.#template;
    const names = new KeyNames(keyPrefixOf(template), context.prefix, isCluster(template));
    const onReplaced = (): void =>
      [...this.#claims.values()].forEach(({ claim }) => claim.verify());
    this.#names = names;
    this.topology = connect(
      template,
      { context, safety: this.#safety, names, onReplaced },
      { channel: CHANNEL_PREFIX + context.clientId, onMessage: (text) => this.#hear(text) },
    );
    await this.topology.tried;
    const problems = this.#links().flatMap((link) => link.watch.hazard ?? link.problem ?? []);
    const problem = problems.find(({ kind }) => kind === 'unsafe') ?? problems[0];
    if (problem) throw problem;
  }

  close(): Promise<void> {
    if (this.#open) this.topology.close();
    this.#open = false;
    this.#claims.clear();
    return Promise.resolve();
  }

  acquire(claim: Claim): Promise<Grant | Refusal> {
    return this.acquireWithTicket(claim, 1);
  }

  renew(claim: Claim, ttl: number): Promise<number> {
    return this.send('renew', claim, ttl, (owned: number) => owned * ttl);
  }

  release(claim: Claim, keepFor: number): Promise<boolean> {
    this.#claims.delete(claim.owner);
    return this.send('release', claim, keepFor, Boolean);
  }

  inspect(key: string): Promise<KeyState> {
    return this.send('inspect', about(key), 0, ([nowMicros, holders, places]: InspectReply) => ({
      key,
      holders: holders.map(([owner, mode, token, expiresIn]) => ({
        owner,
        mode,
        // A token is the server's clock at the grant, in microseconds.
        ...(token >= 0 && { token, age: Math.max(0, Math.round((nowMicros - token) / 1000)) }),
        ...(expiresIn >= 0 && { expiresIn }),
      })),
      waiters: places.map((place) => {
        const [, mode, owner] = PLACE.exec(place)!;
        return { owner: owner!, mode: mode as LockMode };
      }),
    }));
  }

  async list(request: ListRequest): Promise<{ keys: string[]; cursor?: string }> {
    const { among } = request;
    if (!among) return scanLocks(this.#links(), this.#names, request);
    const exist = await Promise.all(
      among.map((key) => this.send('exists', about(key), 0, Boolean)),
    );
    return { keys: among.filter((_, index) => exist[index]) };
  }

  forceRelease(key: string, token?: number): Promise<boolean> {
    return this.send('evict', about(key), token ?? -1, Boolean);
  }

  /** A ticket of 1 takes the last place in line. */
  protected acquireWithTicket(claim: Claim, ticket: number): Promise<Grant | Refusal> {
    const claims = this.#claims;
    const tracked = claims.get(claim.owner) ?? new TrackedClaim(claim);
    claims.set(claim.owner, tracked);
    const read = (reply: AcquireReply): Grant | Refusal => {
      const answer = tracked.read(reply, this.topology.subscribed);
      if (!tracked.known) claims.delete(claim.owner);
      return answer;
    };
    return this.send('acquire', claim, claim.queue ? ticket : 0, read, (error) => {
      // Core releases every claim that may have reached the store, and only those.
      if (!tracked.known && asStoreError(error)?.unsent) claims.delete(claim.owner);
    });
  }

  protected send<Reply, Result>(
    name: OperationName,
    { key: storeKey, owner, mode, ttl }: Subject,
    amount: number,
    read: (reply: Reply) => Result,
    onError?: (error: unknown) => void,
  ): Promise<Result> {
    return new Promise((resolve, rejectPromise) => {
      const reject = onError
        ? (error: unknown): void => {
            onError(error);
            rejectPromise(error);
          }
        : rejectPromise;
      const key = this.#names.lock(storeKey);
      const link = this.topology.linkFor(key);
      if (link instanceof StoreError) return reject(link);
      const request = `${name} ${mode} ${ttl} ${amount}`;
      link.batcher.add({ name, key, owner, request, read, resolve, reject });
    });
  }

  /** Every primary. Throws the reason when none is known. */
  #links(): readonly Link[] {
    const any = this.topology.linkFor('');
    if (any instanceof StoreError) throw any;
    return this.topology.links;
  }

  #hear(message: string): void {
    const [, kind, token, ticket, owner = ''] = MESSAGE.exec(message) ?? [];
    const tracked = this.#claims.get(owner);
    if (!tracked) return;
    if (kind === 'revoke') return tracked.claim.revoke();
    const link = this.topology.linkFor(this.#names.lock(tracked.claim.key));
    const trusted =
      !(link instanceof StoreError) && !link.problem && link.watch.requiredReplicas === 0;
    tracked.pushed(Number(token), Number(ticket), trusted);
  }
}

function about(key: string): Subject {
  return { key, owner: '', mode: 'write', ttl: 0 };
}
