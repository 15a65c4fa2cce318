import { redisAt } from '../../chaos/stores/redis.js';
import { runProbe } from '../child.js';
import { number, table, times } from '../format.js';
import type { ContextCost } from '../probes/context-cost.js';
import type { HeldResult } from '../probes/held.js';
import type { WaitersResult } from '../probes/waiters.js';
import type { Suite } from './suite.js';

export const scaleSuite: Suite = async ({ server, wanted, nodes }) => {
  const store = redisAt(server.port);
  const rows: Record<'held' | 'waiters' | 'context' | 'leader', string[][]> = {
    held: [],
    waiters: [],
    context: [],
    leader: [],
  };

  for (const decorated of wanted('held') ? [false, true] : []) {
    const { lost, bytesEach, delayP99 } = await runProbe<HeldResult>('held', {
      store,
      count: 100_000,
      decorated,
    });
    rows.held.push([
      decorated ? '`@DistributedLock`' : '`withLock`',
      ...[lost, bytesEach, delayP99].map(number),
    ]);
  }
  for (const fair of wanted('waiters') ? [false, true] : []) {
    const result = await runProbe<WaitersResult>('waiters', { store, options: { fair } });
    for (const [title, costs] of [
      ['Hand-off', result.handOff],
      ['Cancellation', result.cancel],
    ] as const) {
      const [few, many] = [costs[1000]!, costs[10_000]!];
      rows.waiters.push([
        title + (fair ? ', `fair`' : ''),
        number(few),
        number(many),
        times(many / few),
      ]);
    }
  }
  for (const node of wanted('context') ? [process.execPath, ...nodes] : []) {
    const { version, before, during, after } = await runProbe<ContextCost>(
      'context-cost',
      { store },
      node,
    );
    rows.context.push([`Node ${version}`, ...[before, during, after].map(number)]);
  }
  if (wanted('leader'))
    rows.leader.push(['Median of 20', number(await runProbe<number>('succession', store))]);
  return {
    tables: {
      leader: table(
        ['Leader election', 'Milliseconds from `app.close()` to the successor'],
        rows.leader,
      ),
      held: table(
        ['100,000 locks for 30 s', 'Lost', 'Heap bytes each', 'Event-loop delay p99, ms'],
        rows.held,
      ),
      waiters: table(
        ['Microseconds per waiter', '1,000 waiters', '10,000 waiters', 'Ratio'],
        rows.waiters,
      ),
      context: table(
        ['Nanoseconds per `await`', 'Before any lock', 'While a body runs', 'After the last body'],
        rows.context,
      ),
    },
  };
};
