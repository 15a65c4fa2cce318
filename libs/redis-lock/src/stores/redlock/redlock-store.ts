import { performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { LockUsageError, messageOf } from '../../core/errors.js';
import { asStoreError, StoreError } from '../../core/store-error.js';
import type {
  Claim,
  Grant,
  KeyState,
  ListRequest,
  LockStore,
  Refusal,
  StoreContext,
} from '../../core/store.js';
import { invalid, readOptions } from '../../core/values.js';
import type { Reader } from '../../core/values.js';
import { readSource, SAFETY_READERS } from '../redis/options.js';
import type { RedisSafetyOptions, RedisSource } from '../redis/options.js';
import { RedlockNode } from './redlock-node.js';
import { listByMajority, mergeStates } from './merge.js';
import { majorityOf, vote } from './vote.js';

export interface RedlockStoreOptions extends RedisSafetyOptions {
  /** Three or more independent Redis servers. */
  nodes: readonly RedisSource[];
}

/** How long an answered majority waits for slow nodes that could still change its verdict. */
const STRAGGLER_WAIT = 20;
const FIRST_SPLIT_RETRY = 5;

/** One claim as the nodes see it. What one node says is only a reason to ask them all. */
class NodeClaim implements Claim {
  readonly key: string;
  readonly owner: string;
  readonly ttl: number;
  readonly mode = 'write';
  readonly queue: boolean;
  /** From this process's clock, which can affect only the order of waiters. */
  readonly ticket = Math.round((performance.timeOrigin + performance.now()) * 1000);
  splitRetry = FIRST_SPLIT_RETRY;
  /** How many times the nodes have been asked for the key. */
  rounds = 0;
  readonly #claim: Claim;

  constructor(claim: Claim) {
    this.#claim = claim;
    ({ key: this.key, owner: this.owner, ttl: this.ttl, queue: this.queue } = claim);
  }

  wake(): void {
    this.#claim.wake();
  }

  verify(): void {
    this.#claim.verify();
  }

  revoke(): void {
    this.#claim.verify();
  }
}

const readNodes: Reader<RedisSource[]> = (value, option) => {
  if (!Array.isArray(value) || value.length < 3) {
    const count = Array.isArray(value) ? value.length : typeof value;
    throw invalid(option, 'an array of 3 or more Redis servers', count);
  }
  const nodes = value.map((node, index) => readSource(node, `${option}[${index}]`));
  if (nodes.some((node) => typeof node === 'object' && 'isCluster' in node && node.isCluster)) {
    throw new LockUsageError(`Each of ${option} must be one server, not a Cluster`);
  }
  return nodes;
};

/** A lock that a majority of independent Redis servers must agree on. */
export class RedlockStore implements LockStore {
  readonly name = 'redlock';
  readonly supports = { read: false, fair: false };
  readonly #nodes: RedlockNode[];
  readonly #claims = new WeakMap<Claim, NodeClaim>();

  constructor(options: RedlockStoreOptions) {
    const { nodes, ...safety } = readOptions(options, { nodes: readNodes, ...SAFETY_READERS });
    this.#nodes = readNodes(nodes, 'nodes').map((redis) => new RedlockNode({ redis, ...safety }));
  }

  async open(context: StoreContext): Promise<void> {
    const opened = this.#nodes.map((node, index) =>
      node.open(context).catch((error: unknown) => {
        if (asStoreError(error)?.kind === 'unsafe') throw error;
        context.warn(`Redlock node ${index} is unavailable: ${messageOf(error)}`);
      }),
    );
    await Promise.race([Promise.all(opened), sleep(context.timeout / 2, 0, { ref: false })]);
    this.#checkDistinct();
  }

  async close(): Promise<void> {
    await Promise.all(this.#nodes.map((node) => node.close()));
  }

  async acquire(claim: Claim): Promise<Grant | Refusal> {
    this.#checkDistinct();
    const shared = this.#nodeClaim(claim);
    const round = ++shared.rounds;
    const ballots = this.#nodes.map((node) => node.acquireWithTicket(shared, shared.ticket));
    const { carried, answers } = await vote(ballots, (answer) => answer.granted, STRAGGLER_WAIT);
    if (!carried) return this.#refuse(shared, round, ballots, answers);
    const grants = answers.filter((answer) => answer.granted);
    const token = Math.max(...grants.map((grant) => grant.token));
    // The next majority may share only one node with this one, so each must learn the token.
    const fenced = this.#nodes.map((node) => node.fence(shared, token));
    if ((await vote(fenced, Boolean, claim.ttl / 4)).carried) return { ...grants[0]!, token };
    return this.#refuse(shared, round, ballots, answers);
  }

  async renew(claim: Claim, ttl: number): Promise<number> {
    const ballots = this.#nodes.map((node) => node.renew(claim, ttl));
    return (await vote(ballots, Boolean)).carried ? ttl : 0;
  }

  async release(claim: Claim, keepFor: number): Promise<boolean> {
    const ballots = this.#nodes.map((node) => node.release(claim, keepFor));
    const { carried, answers } = await vote(ballots, Boolean, STRAGGLER_WAIT);
    // Nodes that did not answer may have had the key, so only a majority of noes proves a loss.
    const denials = answers.filter((owned) => !owned).length;
    return carried || this.#nodes.length - denials >= majorityOf(this.#nodes.length);
  }

  async inspect(key: string): Promise<KeyState> {
    return mergeStates(key, await this.#askAll((node) => node.inspect(key)), this.#nodes.length);
  }

  list(request: ListRequest): Promise<{ keys: string[]; cursor?: string }> {
    return listByMajority(this.#nodes, request);
  }

  async forceRelease(key: string, token?: number): Promise<boolean> {
    return (await this.#askAll((node) => node.forceRelease(key, token))).includes(true);
  }

  /** The answers of at least a majority, and of all the nodes that are quick. */
  async #askAll<Answer>(ask: (node: RedlockNode) => Promise<Answer>): Promise<Answer[]> {
    const answers: Answer[] = [];
    const ballots = this.#nodes.map(async (node) => answers.push(await ask(node)));
    await vote(ballots, () => true);
    await Promise.race([Promise.allSettled(ballots), sleep(STRAGGLER_WAIT)]);
    return [...answers];
  }

  #refuse(
    claim: NodeClaim,
    round: number,
    ballots: Promise<Grant | Refusal>[],
    answers: (Grant | Refusal)[],
  ): Refusal {
    // Grants that arrive after the verdict are given up in the same way.
    this.#nodes.forEach((node, index) => {
      const giveUp = ({ granted }: Grant | Refusal): Promise<boolean> | undefined => {
        // A later round may be counting on this node.
        if (!granted || round !== claim.rounds) return undefined;
        return claim.queue ? node.standAside(claim, claim.ticket) : node.release(claim, 0);
      };
      ballots[index]!.then(giveUp).catch(() => undefined);
    });
    const refusals = answers.filter((answer) => !answer.granted);
    const pauses = refusals.map((refusal) => refusal.retryIn!);
    // Two waiters may each have part of the nodes, and the younger must soon stand aside.
    if (refusals.length < answers.length) pauses.push((claim.splitRetry *= 1.5));
    const closed = refusals.every((refusal) => refusal.closed) ? refusals[0]?.closed : undefined;
    return { granted: false, retryIn: Math.min(...pauses, claim.ttl), closed };
  }

  #nodeClaim(claim: Claim): NodeClaim {
    let shared = this.#claims.get(claim);
    if (!shared) this.#claims.set(claim, (shared = new NodeClaim(claim)));
    return shared;
  }

  /** Checked on every call, since a node may first be reached long after boot. */
  #checkDistinct(): void {
    const runIds = this.#nodes.map((node) => node.runId);
    const twin = runIds.findIndex((id, index) => id !== undefined && runIds.indexOf(id) < index);
    if (twin < 0) return;
    const first = runIds.indexOf(runIds[twin]);
    const message = `Redlock nodes ${first} and ${twin} are one server, which would vote twice`;
    throw new StoreError('unsafe', message, { unsent: true });
  }
}
