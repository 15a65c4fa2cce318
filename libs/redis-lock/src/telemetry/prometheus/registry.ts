import { invalid } from '../../core/values.js';
import type { Reader } from '../../core/values.js';
import { METRICS } from './metrics.js';
import { Tally } from './tally.js';

/** A `Registry` of `prom-client` or of `@prometheus-io/client`. */
export interface MetricsRegistry {
  registerMetric(metric: never): void;
  getSingleMetric(name: string): unknown;
}

// Registered, since the ESM and CommonJS builds can both be loaded in one process.
const TALLY = Symbol.for('nest-distributed-lock.tally');

export const readRegistry: Reader<MetricsRegistry> = (value, option) => {
  const registry = value as MetricsRegistry | undefined;
  if (typeof registry?.registerMetric === 'function') return registry;
  throw invalid(option, "a Registry, such as prom-client's register", value);
};

/** Registers the metrics, unless another app has done so on this registry. */
export function tallyOf(registry: MetricsRegistry): Tally {
  const first = registry.getSingleMetric(METRICS[0]!.name) as { [TALLY]?: Tally } | undefined;
  if (first?.[TALLY]) return first[TALLY];
  const tally = new Tally();
  for (const { read, name, help, type, aggregator = 'sum' } of METRICS) {
    const metric = {
      [TALLY]: tally,
      name,
      type,
      // An OpenMetrics registry renames a counter in place.
      get: () =>
        Promise.resolve({ name: metric.name, help, type, aggregator, values: read(tally, name) }),
      reset: () => tally.stores.forEach((store) => store.reset()),
    };
    registry.registerMetric(metric as never);
  }
  return tally;
}
