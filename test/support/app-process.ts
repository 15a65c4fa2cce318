import { fork } from 'node:child_process';
import { once } from 'node:events';
import { afterEach } from '@jest/globals';
import { until } from './until.js';

const running = new Set<AppProcess<unknown>>();

afterEach(() => Promise.all([...running].map((child) => child.kill())));

/** A TypeScript program in a child process, which reports with `process.send`. */
export class AppProcess<Report> {
  readonly reports: Report[] = [];
  readonly #child;
  readonly #exited;
  output = '';

  constructor(program: string, settings: object) {
    this.#child = fork(program, [JSON.stringify(settings)], {
      execArgv: ['--import', 'tsx'],
      silent: true,
    });
    this.#child.on('message', (report) => this.reports.push(report as Report));
    for (const stream of [this.#child.stdout!, this.#child.stderr!]) {
      stream.on('data', (data) => (this.output += String(data)));
    }
    this.#exited = once(this.#child, 'close');
    running.add(this);
  }

  /** The first report that passes the check, once there is one. */
  async report(check: (report: Report) => boolean) {
    return until(() => this.reports.find(check), 45_000).catch((cause: unknown) => {
      throw new Error(`No report passed ${String(check)}. Output:\n${this.output}`, { cause });
    }) as Promise<Report>;
  }

  signal(signal: NodeJS.Signals) {
    this.#child.kill(signal);
  }

  async kill(signal: NodeJS.Signals = 'SIGKILL') {
    this.signal(signal);
    await this.#exited;
    running.delete(this);
  }
}
