import { setImmediate } from 'node:timers';
import { messageOf } from '../../core/errors.js';
import { StoreError } from '../../core/store-error.js';
import { isReplyError } from './connection.js';
import type { KeyNames } from './key-names.js';
import type { Link } from './link.js';
import { SCRIPT, SCRIPT_SHA } from './lua/script.js';
import { needsAcknowledgement } from './protocol.js';
import type { AcquireReply, Operation } from './protocol.js';

/** Small enough that Node prepares one batch while Redis runs another. */
const BATCH_SIZE = 64;
/** WAIT blocks the connection, so it is kept short and the request repeated. */
const WAIT_MS = 250;
const PASSING_REFUSAL =
  /^(MOVED|ASK|TRYAGAIN|CLUSTERDOWN|LOADING|BUSY|READONLY|MASTERDOWN|NOREPLICAS)\b/;

const SHORT_OF_REPLICAS: AcquireReply = ['replicas', 100, 0];
const UNACKNOWLEDGED = new StoreError('unsettled', 'Too few Redis replicas acknowledged the write');

/** Sends the operations of one turn of the event loop together, in as few script calls as can be. */
export class Batcher {
  readonly #link: Link;
  readonly #names: KeyNames;
  #pending: Operation[] = [];
  #scheduled = false;
  #awaitingReplicas = false;
  /** The socket on which the script has been sent in full. */
  #loadedOn: unknown;

  constructor(link: Link, names: KeyNames) {
    this.#link = link;
    this.#names = names;
  }

  add(operation: Operation): void {
    if (this.#pending.push(operation) >= BATCH_SIZE) return this.#flush();
    if (this.#scheduled) return;
    this.#scheduled = true;
    setImmediate(this.#flushScheduled);
  }

  announceGrace(): void {
    this.#call([], 0).catch(() => undefined);
  }

  readonly #flushScheduled = (): void => {
    this.#scheduled = false;
    this.#flush();
  };

  #flush(): void {
    if (this.#awaitingReplicas || this.#pending.length === 0) return;
    const { problem, watch, client } = this.#link;
    let operations = this.#pending;
    this.#pending = [];
    if (problem) return operations.forEach((operation) => operation.reject(problem));
    if (watch.hazard || watch.shortOfReplicas) operations = operations.filter(this.#allowed);
    const replicas = operations.some(needsAcknowledgement) ? watch.requiredReplicas : 0;
    const { stream } = client;
    stream.cork();
    const batches = this.#split(operations);
    const replies = batches.map(([batch, slot]) => this.#call(batch, slot));
    const acknowledged = replicas > 0 ? this.#awaitReplicas(replicas) : undefined;
    stream.uncork();
    batches.forEach(([batch], index) => {
      replies[index]!.then(
        (items) => {
          if (acknowledged)
            void acknowledged.then((failure) => this.#deliver(batch, items, failure));
          else this.#deliver(batch, items, undefined);
        },
        (error: unknown) => this.#fail(batch, error),
      );
    });
  }

  /** Answers here what the server must not be asked. */
  readonly #allowed = (operation: Operation): boolean => {
    const { hazard, shortOfReplicas } = this.#link.watch;
    const acquires = operation.name === 'acquire';
    if (hazard && acquires) operation.reject(hazard);
    else if (!shortOfReplicas || !needsAcknowledgement(operation)) return true;
    else if (acquires) settle(operation, SHORT_OF_REPLICAS);
    else operation.reject(UNACKNOWLEDGED);
    return false;
  };

  #split(operations: Operation[]): [batch: Operation[], slot: number][] {
    const batches: [Operation[], number][] = [];
    const filling = new Map<number, Operation[]>();
    for (const operation of operations) {
      const slot = this.#names.slot(operation.key);
      let batch = filling.get(slot);
      if (!batch || batch.length === BATCH_SIZE) {
        filling.set(slot, (batch = []));
        batches.push([batch, slot]);
      }
      batch.push(operation);
    }
    return batches;
  }

  #call(batch: Operation[], slot: number): Promise<unknown[]> {
    const { client, watch } = this.#link;
    const loaded = this.#loadedOn === client.stream;
    this.#loadedOn = client.stream;
    const args = [loaded ? SCRIPT_SHA : SCRIPT, `${2 * batch.length + 1}`, this.#names.state(slot)];
    for (const { key } of batch) args.push(key);
    for (const { key } of batch) args.push(this.#names.queue(key, slot));
    const { graceLeft } = watch;
    args.push(graceLeft ? watch.reign : '', `${graceLeft}`);
    for (const { request, owner } of batch) args.push(request, owner);
    return client.call(loaded ? 'evalsha' : 'eval', args) as Promise<unknown[]>;
  }

  /** One WAIT covers all that went before it on the connection. Gives its failure, if any. */
  async #awaitReplicas(replicas: number): Promise<unknown> {
    this.#awaitingReplicas = true;
    try {
      const count = await this.#link.client.wait(replicas, WAIT_MS);
      return count >= replicas ? undefined : UNACKNOWLEDGED;
    } catch (error) {
      return this.#explain(error, false);
    } finally {
      this.#awaitingReplicas = false;
      setImmediate(this.#flushScheduled);
    }
  }

  #deliver(batch: Operation[], replies: unknown[], unacknowledged: unknown): void {
    for (let index = 0; index < batch.length; index++) {
      const operation = batch[index]!;
      const reply = replies[index];
      if (typeof reply === 'string') {
        operation.reject(
          this.#explain(Object.assign(new Error(reply), { name: 'ReplyError' }), false),
        );
      } else if (unacknowledged && needsAcknowledgement(operation) && isYes(reply)) {
        operation.reject(unacknowledged);
      } else {
        settle(operation, reply);
      }
    }
  }

  #fail(batch: Operation[], error: unknown): void {
    if (isReplyError(error) && error.message.startsWith('NOSCRIPT')) {
      // Through the queue again, so that the retry has a WAIT behind it.
      this.#loadedOn = undefined;
      return batch.forEach((operation) => this.add(operation));
    }
    const explained = this.#explain(error, true);
    for (const operation of batch) operation.reject(explained);
  }

  #explain(error: unknown, beforeScript: boolean): Error {
    if (!isReplyError(error)) {
      return new StoreError('unreachable', 'The connection to Redis closed before its reply');
    }
    const message = messageOf(error);
    // The driver's error carries the whole batch, with other callers' keys.
    if (!PASSING_REFUSAL.test(message)) return new Error(message);
    this.#link.misrouted();
    return new StoreError('unsettled', message, { unsent: beforeScript });
  }
}

function isYes(reply: unknown): boolean {
  return typeof reply === 'number' && reply > 0;
}

function settle(operation: Operation, reply: unknown): void {
  operation.resolve(operation.read(reply as never) as never);
}
