import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { request } from 'undici';
import { freePort, HOST, programOf, ServerProcess } from './server-process.js';

export interface ConsulServerOptions {
  /** Turns ACLs on, with this token allowed everything. */
  masterToken?: string;
  /** Also serves HTTPS, on `httpsPort`, to clients with a certificate. */
  tls?: { ca_file: string; cert_file: string; key_file: string };
}

/** A Consul server. Its data outlasts a restart. */
export class ConsulServer extends ServerProcess {
  constructor(
    readonly port: number,
    readonly httpsPort: number,
    ports: { server: number; serf_lan: number },
    private readonly options: ConsulServerOptions,
  ) {
    super();
    const { masterToken: master, tls } = options;
    const config = {
      server: true,
      bootstrap: true,
      node_name: 'test',
      data_dir: join(this.folder, 'data'),
      bind_addr: HOST,
      client_addr: HOST,
      disable_update_check: true,
      disable_host_node_id: true,
      performance: { raft_multiplier: 1 },
      // Every client of a test has the same address.
      limits: { http_max_conns_per_client: 2000 },
      ports: { ...ports, http: port, https: tls ? httpsPort : -1, dns: -1, serf_wan: -1, grpc: -1 },
      acl: master && { enabled: true, default_policy: 'deny', tokens: { master, agent: master } },
      ...(tls && { ...tls, verify_incoming_https: true }),
    };
    writeFileSync(join(this.folder, 'consul.json'), JSON.stringify(config));
  }

  static async start(options: ConsulServerOptions = {}) {
    const ports = { server: await freePort(), serf_lan: await freePort() };
    return new ConsulServer(await freePort(), await freePort(), ports, options).start();
  }

  get url() {
    return `http://${HOST}:${this.port}`;
  }

  /** Gives undefined for a 404. */
  async call<Reply>(method: 'GET' | 'PUT', path: string, payload?: object) {
    const { statusCode, body } = await request(`${this.url}/v1/${path}`, {
      method,
      body: JSON.stringify(payload),
      headers: { 'x-consul-token': this.options.masterToken },
      reset: true,
    });
    const reply = await body.text();
    if (statusCode === 404) return undefined;
    if (statusCode !== 200) throw new Error(reply);
    return JSON.parse(reply) as Reply;
  }

  async keys(root: string) {
    return (await this.call<string[]>('GET', `kv/${root}/?keys`)) ?? [];
  }

  async sessions() {
    return (await this.call<{ ID: string }[]>('GET', 'session/list')) ?? [];
  }

  protected command() {
    const args = ['agent', '-config-file', join(this.folder, 'consul.json')];
    return { program: programOf('consul'), args };
  }

  protected async probe() {
    return (await this.call<unknown[]>('GET', 'catalog/nodes?consistent'))?.length;
  }
}
