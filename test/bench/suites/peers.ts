import { redisAt } from '../../chaos/stores/redis.js';
import type { RedisServer } from '../../support/redis-server.js';
import { HOST } from '../../support/server-process.js';
import { TcpProxy } from '../../support/tcp-proxy.js';
import { drawChart } from '../chart.js';
import type { Contender } from '../contenders/contender.js';
import { number, table, times, withSpread } from '../format.js';
import { race } from '../race.js';
import type { Standing } from '../race.js';
import { WORKLOADS } from '../workloads.js';
import { limit, ours, peer } from './suite.js';
import type { Suite } from './suite.js';

type Measure = 'rate' | 'wait' | 'commands';
/** Our figure over that of the best peer, or of the limit, must reach this ratio. */
type Target = [measure: Measure, ratio: number, against?: 'limit'];

const ROWS: Record<
  string,
  { workload: keyof typeof WORKLOADS; delayed?: true; targets: Target[] }
> = {
  serial: { workload: 'serial', targets: [['rate', 0.9]] },
  many: { workload: 'many', targets: [['rate', 2]] },
  hot: { workload: 'hot', targets: [['rate', 5]] },
  'hot-1ms': {
    workload: 'hot-1ms',
    targets: [
      ['wait', 0.2],
      ['rate', 0.9, 'limit'],
      ['commands', 0.2],
    ],
  },
  arrivals: {
    workload: 'arrivals',
    targets: [
      ['rate', 1.5],
      ['wait', 0.2],
    ],
  },
  'hot-1ms-remote': { workload: 'hot-1ms', delayed: true, targets: [['rate', 2]] },
};

const MEASURES = { rate: 'calls/s', wait: 'p99 wait, ms', commands: 'Redis commands per call' };
const PEERS = {
  'redis-semaphore': 'redisSemaphore',
  '@verrou/core': 'verrou',
  '@sesamecare-oss/redlock': 'sesamecare',
  'redlock-universal': 'redlockUniversal',
  '@anchan828/nest-redlock': 'nestRedlock',
};
const PIPELINED = ', pipelined';

function contendersFor(row: string, port: number): Contender[] {
  const url = `redis://${HOST}:${port}`;
  return [
    ours('withLock', 'withLock', { store: redisAt(port) }),
    ours('@DistributedLock', 'decorator', { store: redisAt(port) }),
    ...Object.entries(PEERS).flatMap(([label, make]) => [
      peer(label, make, { url, pipelined: false }),
      peer(label + PIPELINED, make, { url, pipelined: true }),
    ]),
    peer('murlock', 'murlock', { url }),
    ...(row === 'serial' ? [limit('bare SET NX and release', 'bare', { url })] : []),
    ...(row === 'serial' || row === 'many'
      ? []
      : [{ ...limit('in-process mutex', 'mutex'), oneProcess: true }]),
  ];
}

function best(standings: Standing[], role: Contender['role'], measure: Measure) {
  const order = measure === 'rate' ? -1 : 1;
  return standings
    .filter(({ contender }) => contender.role === role)
    .sort((a, b) => order * (a[measure].median - b[measure].median))[0]!;
}

function judge(row: string, standings: Standing[], [measure, target, against]: Target) {
  const rival = best(standings, against ?? 'peer', measure);
  const ratios = standings.slice(0, 2).map((one) => one[measure].median / rival[measure].median);
  const met = ratios.every((ratio) => (measure === 'rate' ? ratio >= target : ratio <= target));
  return [
    `\`${row}\``,
    MEASURES[measure],
    ...ratios.map(
      (ratio, index) => `${withSpread(standings[index]![measure])} (**${times(ratio)}**)`,
    ),
    `${withSpread(rival[measure])}, ${rival.contender.label}`,
    `${measure === 'rate' ? '≥' : '≤'} ${target}×: ${met ? 'met' : '**missed**'}`,
  ];
}

/** The exclusion check must be able to fail. */
async function checkTheCheck(server: RedisServer) {
  const caught = await race(
    WORKLOADS.hot,
    [limit('no lock', 'none')],
    { rounds: 0, seconds: 0.1 },
    server,
  ).then(
    () => false,
    (error: Error) => error.message.includes('at once'),
  );
  if (!caught) throw new Error('The exclusion check let a missing lock pass');
}

export const peersSuite: Suite = async ({ server, pace, wanted }) => {
  await checkTheCheck(server);
  const results: Record<string, Standing[]> = {};
  for (const [row, { workload, delayed }] of Object.entries(ROWS)) {
    if (!wanted(row)) continue;
    const proxy = delayed && Object.assign(await TcpProxy.start(server.port), { latency: 1 });
    const contenders = contendersFor(row, (proxy ?? server).port);
    results[row] = await race(WORKLOADS[workload], contenders, pace, server);
    await proxy?.stop();
  }
  const rows = Object.entries(results);
  const labels = [
    ...new Set(rows.flatMap(([, standings]) => standings.map((one) => one.contender.label))),
  ];
  const rateOf = (standings: Standing[], label: string) => {
    const standing = standings.find(({ contender }) => contender.label === label);
    return standing ? number(standing.rate.median) : '';
  };
  const shown = (standings: Standing[]) => [
    ...standings.slice(0, 2),
    best(standings, 'peer', 'rate'),
    // An unshared mutex with an empty body would dwarf every bar beside it.
    ...standings.filter(
      (one) => one.contender.role === 'limit' && one.rate.median < 3 * standings[0]!.rate.median,
    ),
  ];
  return {
    tables: {
      targets: table(
        ['Workload', 'Measure', '`withLock`', '`@DistributedLock`', 'Best rival', 'Target'],
        rows.flatMap(([row, standings]) =>
          ROWS[row]!.targets.map((target) => judge(row, standings, target)),
        ),
      ),
      everyone: table(
        ['Calls per second', ...rows.map(([row]) => `\`${row}\``)],
        labels.map((label) => [label, ...rows.map(([, standings]) => rateOf(standings, label))]),
      ),
    },
    chart: drawChart(Object.fromEntries(rows.map(([row, standings]) => [row, shown(standings)]))),
  };
};
