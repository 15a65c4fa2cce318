import { spawnSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { afterAll, expect, it } from '@jest/globals';
import { parse, stringify } from 'yaml';
import { describeWith } from '../../support/describe-with.js';
import { programOf } from '../../support/server-process.js';
import { SCENARIOS } from './alert-scenarios.js';

interface Rule {
  alert?: string;
  annotations: { runbook_url: string };
}

const RULES = resolve('ops/alerts.yml');
const { groups } = parse(readFileSync(RULES, 'utf8')) as { groups: { rules: Rule[] }[] };
const alerts = groups.flatMap(({ rules }) => rules).filter(({ alert }) => alert);

it.each(alerts)('$alert links to its runbook entry', ({ alert, annotations }) => {
  const [file, anchor] = annotations.runbook_url.split('#');
  expect(anchor).toBe(alert!.toLowerCase());
  expect(readFileSync(file!, 'utf8')).toContain(`\n## ${alert}\n`);
});

it.each(alerts)('$alert has a scenario that fires it and one that does not', ({ alert }) => {
  const fires = SCENARIOS.filter((scenario) => scenario.alert === alert).map((s) => s.fires);
  expect(new Set(fires)).toEqual(new Set([true, false]));
});

describeWith(['prometheus'], 'promtool', () => {
  const folder = mkdtempSync(join(tmpdir(), 'nest-lock-'));
  afterAll(() => rmSync(folder, { recursive: true }));

  function promtool(...args: string[]) {
    const { status, stdout, stderr } = spawnSync(programOf('prometheus'), args);
    if (status !== 0) throw new Error(`promtool failed:\n${String(stdout)}${String(stderr)}`);
    return String(stdout);
  }

  it('accepts the configuration', () => {
    expect(promtool('check', 'config', 'ops/prometheus.yml')).toContain('SUCCESS');
  });

  for (const { alert, fires, when, at, series } of SCENARIOS) {
    it(`${alert} ${fires ? 'fires' : 'stays quiet'} when ${when}`, () => {
      const firing = `ALERTS{alertname="${alert}", alertstate="firing", service="shop"}`;
      const test = {
        interval: '15s',
        input_series: Object.entries(series).map(([name, values]) => ({ series: name, values })),
        promql_expr_test: [
          {
            // A quiet alert must have been quiet from the start.
            expr: fires ? `count(${firing})` : `count(last_over_time(${firing}[1h]))`,
            eval_time: at,
            exp_samples: fires ? [{ labels: '{}', value: 1 }] : [],
          },
        ],
      };
      const file = join(folder, 'test.yml');
      writeFileSync(
        file,
        stringify({ rule_files: [RULES], evaluation_interval: '15s', tests: [test] }),
      );
      expect(promtool('test', 'rules', file)).toContain('SUCCESS');
    });
  }
});
