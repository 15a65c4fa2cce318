import type { ResourceRequest } from './history.js';

/** Counters that refuse a token below the highest they have seen, as a user's database would. */
export class FencedResource {
  readonly counters = new Map<string, { value: number; fence: number; writes: number }>();

  /** Gives the counter's value, or null for a stale token. */
  apply({ key, token, value }: ResourceRequest) {
    const counter = this.counters.get(key) ?? { value: 0, fence: 0, writes: 0 };
    this.counters.set(key, counter);
    if (token < counter.fence) return null;
    counter.fence = token;
    if (value !== undefined) Object.assign(counter, { value, writes: counter.writes + 1 });
    return counter.value;
  }
}
