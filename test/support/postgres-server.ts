import { execFileSync } from 'node:child_process';
import { chownSync, realpathSync } from 'node:fs';
import { dirname, join } from 'node:path';
import pg from 'pg';
import { freePort, HOST, programOf, ServerProcess } from './server-process.js';

const NOBODY = 65_534;
/** PostgreSQL and PgBouncer refuse to run as root. */
export const UNPRIVILEGED = process.getuid?.() === 0 ? { uid: NOBODY, gid: NOBODY } : undefined;

export class PostgresServer extends ServerProcess {
  private readonly initdb = realpathSync(programOf('postgres'));

  constructor(
    readonly port: number,
    private readonly settings: string[],
  ) {
    super();
    if (UNPRIVILEGED) chownSync(this.folder, NOBODY, NOBODY);
    const args = ['-D', 'data', '-U', 'postgres', '-A', 'trust', '-E', 'UTF8', '--no-locale', '-N'];
    execFileSync(this.initdb, args, { cwd: this.folder, ...UNPRIVILEGED });
  }

  /** Each setting is `name=value`. */
  static async start(settings: string[] = []) {
    return new PostgresServer(await freePort(), settings).start();
  }

  get url() {
    return `postgres://postgres@${HOST}:${this.port}/postgres`;
  }

  async query<Row extends pg.QueryResultRow>(text: string, values?: unknown[]) {
    const client = new pg.Client(this.url).on('error', () => undefined);
    await client.connect();
    return (await client.query<Row>(text, values).finally(() => client.end())).rows;
  }

  /** SIGQUIT is a crash that takes the backends along, which SIGKILL would leave running. */
  override kill(signal: NodeJS.Signals = 'SIGQUIT') {
    return super.kill(signal);
  }

  protected command() {
    const own = [`port=${this.port}`, `listen_addresses=${HOST}`, 'unix_socket_directories='];
    const args = [
      '-D',
      'data',
      ...[...own, ...this.settings].flatMap((setting) => ['-c', setting]),
    ];
    return { program: join(dirname(this.initdb), 'postgres'), args, options: UNPRIVILEGED };
  }

  protected probe() {
    return this.query('SELECT 1');
  }
}
