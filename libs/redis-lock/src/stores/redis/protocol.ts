/** What the client and the Lua script agree on. Two releases must read each other's data. */

/** How long a waiting process keeps its places, and a pushed grant, after it last asked. */
export const PRESENCE_MS = 1900;
/** A fencing token in a value is padded to this width. */
export const TOKEN_DIGITS = 16;
/** Followed by a client's id. Channels ignore the database number, so the id alone is unique. */
export const CHANNEL_PREFIX = 'nest-lock:';
/** Sets our helper keys apart. It is doubled wherever a user's key has it. */
export const MARK = '\x1f';

export type OperationName =
  'acquire' | 'renew' | 'release' | 'fence' | 'standAside' | 'inspect' | 'exists' | 'evict';

/** One item of a batch. */
export interface Operation<Result = unknown> {
  readonly name: OperationName;
  /** The lock's key in Redis. */
  readonly key: string;
  readonly owner: string;
  /** `<name> <mode> <ttl> <amount>`. Each Lua operation says what its amount is. */
  readonly request: string;
  /** Turns the script's reply into the result. */
  readonly read: (reply: never) => Result;
  readonly resolve: (result: never) => void;
  readonly reject: (error: unknown) => void;
}

/** A token, or why not: how long the holder's lease or the grace lasts, and the place in line. */
export type AcquireReply =
  number | [reason: 'busy' | 'grace' | 'replicas', ms: number, ticket: number];

export type InspectReply = [
  nowMicros: number,
  holders: [owner: string, mode: 'read' | 'write', token: number, expiresIn: number][],
  waiters: string[],
];

/** A grant or a renewal counts only once replicas have it. A lost release costs only time. */
export function needsAcknowledgement({ name }: Operation): boolean {
  return name === 'acquire' || name === 'renew' || name === 'fence';
}
