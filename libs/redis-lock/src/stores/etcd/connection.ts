import { ClientClosedError, Etcd3, EtcdLeaseInvalidError, isRecoverableError } from 'etcd3';
import type { IOptions, IRequestOp, IResponseOp } from 'etcd3';
import { messageOf } from '../../core/errors.js';
import { StoreError } from '../../core/store-error.js';
import { Batcher } from '../consensus/batcher.js';
import type { EtcdSettings } from './options.js';

export interface Outcome {
  readonly response: IResponseOp;
  /** The revision that the operation's writes have. */
  readonly revision: number;
}

type Policy = NonNullable<NonNullable<IOptions['faultHandling']>['global']>;

/** Core retries. The driver's own retries would hide a lost reply, and its breaker a recovery. */
const NO_POLICY = { execute: (send: () => unknown) => send() } as unknown as Policy;

/** Within etcd's default limits of 128 operations and 1.5 MiB, even with the longest keys. */
const BATCH_SIZE = 40;

const UNSETTLED =
  /etcdserver: (no leader|not leader|leader changed|request timed out|server stopped|too many requests)|proposal dropped|revision (of auth store|in header) is old/;
const REFUSED = /etcdserver: |certificate|SSL routines|altnames|larger than max/;

/** Stays with one member of the cluster, and moves to the next when a request fails there. */
export class Connection {
  /** Called when what was learnt or opened through the last member cannot be relied on. */
  onReset: (() => void) | undefined;
  readonly #options: EtcdSettings['client'];
  readonly #timeout: number;
  readonly #batcher = new Batcher(BATCH_SIZE, async (success: IRequestOp[]) => {
    const reply = await this.call((client, options) => client.kv.txn({ success }, options));
    const revision = Number(reply.header.revision);
    return reply.responses.map((response) => ({ response, revision }));
  });
  #member: number;
  #client: Etcd3 | undefined;
  #closed = false;

  constructor(options: EtcdSettings['client'], storeTimeout: number) {
    this.#options = options;
    this.#member = Math.floor(Math.random() * options.hosts.length);
    // Leaves time to ask a second member when the first is silent.
    this.#timeout = options.hosts.length > 1 ? storeTimeout / 2 : storeTimeout;
  }

  async call<Reply>(
    send: (client: Etcd3, options: { deadline: number }) => Promise<Reply>,
  ): Promise<Reply> {
    if (this.#closed) throw new Error('The etcd store is closed');
    const client = (this.#client ??= this.#connect());
    try {
      return await send(client, this.#deadline());
    } catch (cause) {
      const error = explain(cause as Error);
      const memberFailed = error instanceof StoreError || isRecoverableError(cause as Error);
      if (memberFailed && client === this.#client) this.#reset();
      throw error;
    }
  }

  /** Runs an operation on one lock, in a transaction with those on other locks. */
  send(lock: string, operation: IRequestOp): Promise<Outcome> {
    return this.#batcher.send(lock, operation);
  }

  close(): void {
    this.#closed = true;
    this.#reset();
  }

  #deadline(): { deadline: number } {
    return { deadline: Date.now() + this.#timeout };
  }

  #connect(): Etcd3 {
    const { hosts, auth, grpcOptions } = this.#options;
    return new Etcd3({
      ...this.#options,
      hosts: hosts[this.#member++ % hosts.length]!,
      auth: auth && { callOptions: () => this.#deadline(), ...auth },
      // The shared pool would hand a new client the old one's dead socket and its back-off.
      grpcOptions: { ...grpcOptions, 'grpc.use_local_subchannel_pool': 1 },
      faultHandling: { global: NO_POLICY, host: () => NO_POLICY },
    });
  }

  #reset(): void {
    this.onReset?.();
    this.#client?.close();
    this.#client = undefined;
  }
}

function explain(cause: Error): Error {
  const message = messageOf(cause);
  if (cause instanceof EtcdLeaseInvalidError || UNSETTLED.test(message)) {
    return new StoreError('unsettled', message, { cause });
  }
  const broken = cause instanceof ClientClosedError || isRecoverableError(cause);
  // gRPC reports a failed TLS handshake as "unavailable", but that must not let callers fail open.
  return broken && !REFUSED.test(message)
    ? new StoreError('unreachable', message, { cause })
    : cause;
}
