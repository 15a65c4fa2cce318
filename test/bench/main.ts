// npm run bench -- [peers] [features] [stores] [scale] [--only many] [--rounds 5] [--write]
import { readFileSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { parseArgs } from 'node:util';
import { format, resolveConfig } from 'prettier';
import { oneOf, wholeNumber } from '../../libs/redis-lock/src/core/values.js';
import { RedisServer } from '../support/redis-server.js';
import { featuresSuite } from './suites/features.js';
import { peersSuite } from './suites/peers.js';
import { scaleSuite } from './suites/scale.js';
import { storesSuite } from './suites/stores.js';

const SUITES = {
  peers: peersSuite,
  features: featuresSuite,
  stores: storesSuite,
  scale: scaleSuite,
};
const PAGES = ['docs/performance.md', 'docs/stores.md'];

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    only: { type: 'string', default: '' },
    rounds: { type: 'string', default: '5' },
    seconds: { type: 'string', default: '1' },
    node: { type: 'string', multiple: true, default: [] },
    write: { type: 'boolean', default: false },
  },
});
const readSuite = oneOf(...(Object.keys(SUITES) as (keyof typeof SUITES)[]));
const suites = (positionals.length > 0 ? positionals : ['peers']).map((name) =>
  readSuite(name, 'A suite'),
);
const pace = {
  rounds: wholeNumber(1, 99)(values.rounds, '--rounds'),
  seconds: wholeNumber(1, 60)(values.seconds, '--seconds'),
};
if (values.write && values.only) throw new Error('--write needs whole tables: leave out --only');
const wanted = (row: string) => new RegExp(values.only).test(row);

async function writeToPage(path: string, tables: Record<string, string>) {
  let page = readFileSync(path, 'utf8');
  for (const [name, text] of Object.entries(tables)) {
    const place = new RegExp(`(<!-- ${name} -->).*?(<!-- /${name} -->)`, 's');
    page = page.replace(place, (_, start: string, end: string) => `${start}\n\n${text}\n\n${end}`);
  }
  writeFileSync(path, await format(page, { ...(await resolveConfig(path)), filepath: path }));
}

const server = await RedisServer.start();
try {
  const redis = /redis_version:(\S+)/.exec(await server.call<string>('info', 'server'))![1];
  const hardware = `${availableParallelism()} cores of ${cpus()[0]!.model}, Node ${process.version}, Redis ${redis} on loopback.`;
  console.log(hardware);
  for (const name of suites) {
    console.log(`\nRunning ${name}. This takes some minutes.`);
    const { tables, chart } = await SUITES[name]({ server, pace, wanted, nodes: values.node });
    console.log(await format(Object.values(tables).join('\n\n'), { parser: 'markdown' }));
    if (!values.write) continue;
    for (const page of PAGES) await writeToPage(page, { ...tables, hardware });
    if (chart) writeFileSync('docs/images/benchmark.svg', chart);
  }
} finally {
  await server.stop();
}
