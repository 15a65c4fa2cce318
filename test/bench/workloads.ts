export interface Workload {
  processes: number;
  callers: number;
  /** Whether all callers want one key, or each call a fresh one. */
  oneKey: boolean;
  bodyMs: number;
  /** Between one call of a caller and its next. */
  pauseMs: number;
  /** The length of one round, as a multiple of `--seconds`. */
  length: number;
}

const fresh = { processes: 1, oneKey: false, bodyMs: 0, pauseMs: 0, length: 1 };
const hot = { ...fresh, processes: 4, callers: 16, oneKey: true };

export const WORKLOADS = {
  serial: { ...fresh, callers: 1 },
  many: { ...fresh, callers: 256 },
  hot,
  'hot-1ms': { ...hot, bodyMs: 1, length: 2 },
  arrivals: { ...hot, processes: 2, callers: 2, bodyMs: 1, pauseMs: 3 },
} satisfies Record<string, Workload>;
