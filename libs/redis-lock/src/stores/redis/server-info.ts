import type { Redis } from 'ioredis';
import { isReplyError } from './connection.js';

/** A replica acknowledges every second, so one that is further behind is not answering. */
const MAX_REPLICA_LAG_SECONDS = 2;

export type InfoFields = Partial<Record<string, string>>;

/** The fields of these INFO sections, or none when the user may not read them. */
export async function readInfo(client: Redis, ...sections: string[]): Promise<InfoFields> {
  try {
    const text = (await Promise.all(sections.map((section) => client.info(section)))).join('\n');
    const fields = Array.from(text.matchAll(/^(\w+):(.*)$/gm), (match) => [match[1], match[2]]);
    return Object.fromEntries(fields) as InfoFields;
  } catch (error) {
    if (isReplyError(error) && !/^(NOAUTH|BUSY)/.test(error.message)) return {};
    throw error;
  }
}

export function healthyReplicas(info: InfoFields): number {
  let healthy = 0;
  for (let index = 0; index < Number(info.connected_slaves); index++) {
    const lag = /state=online,.*lag=(-?\d+)/.exec(info[`slave${index}`] ?? '')?.[1];
    if (Number(lag) <= MAX_REPLICA_LAG_SECONDS) healthy++;
  }
  return healthy;
}

/** Why the server could drop a held lock, if it could. */
export function evictionRisk({
  maxmemory,
  maxmemory_policy: policy,
}: InfoFields): string | undefined {
  if (policy === undefined || policy === 'noeviction' || maxmemory === '0') return undefined;
  return (
    `Redis has maxmemory set with maxmemory-policy ${policy}, so it may evict a lock that is held. ` +
    'Set maxmemory-policy to noeviction, or accept the risk with allowEviction: true'
  );
}
