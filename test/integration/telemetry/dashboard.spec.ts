import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { describeWith } from '../../support/describe-with.js';
import { PrometheusServer } from '../../support/prometheus-server.js';
import { startSampleApp } from '../../support/sample-app.js';
import type { SampleApp } from '../../support/sample-app.js';
import { until } from '../../support/until.js';

interface Dashboard {
  templating: { list: { type: string; name: string; query: string; allValue?: string }[] };
  panels: { title: string; targets: { expr: string }[] }[];
}

const { templating, panels } = JSON.parse(
  readFileSync('ops/grafana/dashboards/locks.json', 'utf8'),
) as Dashboard;
const variables = templating.list.filter(({ type }) => type === 'query');
const queries = panels.flatMap(({ title, targets }) =>
  targets.map(({ expr }) => ({ title, expr })),
);
const ruleSelectors = new Set(
  readFileSync('ops/alerts.yml', 'utf8').match(/redis_lock[\w:]+({.*?})?/g),
);

const ALL = Object.fromEntries(variables.map(({ name, allValue }) => [name, allValue]));
const ONE = { service: 'order-payment', store: 'redis', name: String.raw`PaymentsService\\.pay` };

/** Fills in the variables, as Grafana does. */
function fill(query: string, chosen: Record<string, string | undefined>) {
  return query.replace('$__rate_interval', '5m').replace(/\$(\w+)/g, (_, name: string) => {
    if (!chosen[name]) throw new Error(`The dashboard has no variable ${name}`);
    return chosen[name];
  });
}

describeWith(['redis', 'postgres', 'prometheus'], 'Prometheus, scraping the sample app', () => {
  let sample: SampleApp;
  let prometheus: PrometheusServer;

  async function pay(app: SampleApp['apps'][0], card: string) {
    const id = await app.addOrder(await app.addProduct());
    return { id, reply: app.post(`/orders/${id}/pay`, { card }) };
  }

  beforeAll(async () => {
    sample = await startSampleApp();
    const { apps, redis } = sample;
    // The first payment loses its lock, before anything has been scraped.
    const { id, reply } = await pay(apps[0], 'risk-slow');
    await until(() => redis.call('del', `lock:order:${id}`));
    expect((await reply).status).toBe(500);

    prometheus = await PrometheusServer.start(apps.map(({ port }) => port));
    await until(async () => {
      for (const app of apps) await (await pay(app, 'ok')).reply;
      const rising = 'rate(redis_lock_hold_seconds_count{name="PaymentsService.pay"}[5m]) > 0';
      return (await prometheus.query(rising)).length === apps.length;
    }, 60_000);
  }, 180_000);
  afterAll(() => Promise.all([prometheus?.stop(), sample?.stop()]));

  it.each(queries)('gives numbers for each query of the panel $title', async ({ expr }) => {
    for (const chosen of [ALL, ONE]) {
      const series = await prometheus.query(fill(expr, chosen));
      expect(series.some(({ value }) => Number.isFinite(Number(value[1])))).toBe(true);
    }
    expect(await prometheus.query(fill(expr, { ...ALL, service: 'another' }))).toEqual([]);
  });

  it.each(variables)('gives choices for the variable $name', async ({ name, query }) => {
    const [, selector, label] = /^label_values\((.*), (\w+)\)$/.exec(query)!;
    const choices = await prometheus.api<string[]>(`label/${label}/values`, {
      'match[]': fill(selector!, ALL),
    });
    expect(choices).toContain(ONE[name as keyof typeof ONE].replaceAll('\\', ''));
  });

  it('has every series that the alert rules select', async () => {
    expect(ruleSelectors.size).toBeGreaterThan(10);
    for (const selector of ruleSelectors) {
      await until(async () => (await prometheus.query(selector)).length, 5000).catch((cause) => {
        throw new Error(`No series matches ${selector}`, { cause });
      });
    }
  });

  it('fires LockLost for a loss from before the first scrape', async () => {
    const firing = 'ALERTS{alertname="LockLost", alertstate="firing"}';
    const { metric } = await until(async () => (await prometheus.query(firing))[0]);
    expect(metric).toMatchObject({ name: 'PaymentsService.pay', reason: 'revoked' });
  });
});
