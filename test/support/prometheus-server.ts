import { readFileSync, writeFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { parse, stringify } from 'yaml';
import { freePort, HOST, programOf, ServerProcess } from './server-process.js';

export interface Series {
  metric: Record<string, string>;
  value: [time: number, value: string];
}

interface Config {
  global: object;
  rule_files: string[];
  scrape_configs: [{ static_configs: object[] }];
}

/** Runs ops/prometheus.yml and its rules, every second, on these ports in place of its targets. */
export class PrometheusServer extends ServerProcess {
  constructor(
    readonly port: number,
    targets: number[],
  ) {
    super();
    const config = parse(readFileSync('ops/prometheus.yml', 'utf8')) as Config;
    config.global = { scrape_interval: '1s', evaluation_interval: '1s' };
    config.rule_files = config.rule_files.map((file) => resolve('ops', file));
    config.scrape_configs[0].static_configs = [{ targets: targets.map((at) => `${HOST}:${at}`) }];
    writeFileSync(join(this.folder, 'prometheus.yml'), stringify(config));
  }

  static async start(targets: number[]) {
    return new PrometheusServer(await freePort(), targets).start();
  }

  async query(query: string) {
    return (await this.api<{ result: Series[] }>('query', { query })).result;
  }

  async api<Data>(path: string, parameters: Record<string, string> = {}) {
    const search = new URLSearchParams(parameters).toString();
    const response = await fetch(`http://${HOST}:${this.port}/api/v1/${path}?${search}`);
    if (!response.ok) throw new Error(`${path} failed: ${await response.text()}`);
    return ((await response.json()) as { data: Data }).data;
  }

  protected command() {
    const args = [
      '--config.file=prometheus.yml',
      '--storage.tsdb.path=data',
      `--web.listen-address=${HOST}:${this.port}`,
    ];
    return { program: join(dirname(programOf('prometheus')), 'prometheus'), args };
  }

  protected probe() {
    return this.query('1');
  }
}
