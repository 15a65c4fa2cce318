import { expect, test } from '@jest/globals';
import type { Rule } from './checker.js';
import { Experiment } from './experiment.js';

export interface ScenarioOptions {
  ttl?: number;
  /** The rules that this fault is known to break, as docs/guarantees.md says. */
  waive?: Rule[];
}

/** A test whose recorded history must also pass the checker. */
export function scenario(
  title: string,
  run: (experiment: Experiment) => Promise<void>,
  { ttl, waive = [] }: ScenarioOptions = {},
) {
  test(
    title,
    async () => {
      const experiment = new Experiment(ttl);
      try {
        await run(experiment);
        expect(experiment.violations().filter(({ rule }) => !waive.includes(rule))).toEqual([]);
      } finally {
        await experiment.stop();
      }
    },
    150_000,
  );
}
