import { request } from 'undici';
import type { Dispatcher } from 'undici';
import { freePort, HOST, programOf, ServerProcess } from './server-process.js';

export interface EtcdServerOptions {
  args?: string[];
  /** Serves clients over TLS. The test's own requests go through this dispatcher. */
  tls?: Dispatcher;
}

/** One member of an etcd cluster. Its data outlasts a restart. */
export class EtcdServer extends ServerProcess {
  constructor(
    readonly port: number,
    private readonly peerUrl: string,
    private readonly peerUrls: string[],
    private readonly options: EtcdServerOptions,
  ) {
    super();
  }

  static async start(options: EtcdServerOptions = {}) {
    return (await EtcdServer.startCluster(1, options))[0]!;
  }

  static async startCluster(size: number, options: EtcdServerOptions = {}) {
    const ports = await Promise.all(Array.from({ length: size }, freePort));
    const peers = ports.map((port) => `http://${HOST}:${port}`);
    return Promise.all(
      peers.map(async (peer) => new EtcdServer(await freePort(), peer, peers, options).start()),
    );
  }

  get url() {
    return `${this.options.tls ? 'https' : 'http'}://${HOST}:${this.port}`;
  }

  /** Calls etcd's JSON gateway. */
  async call<Reply>(path: string, payload: object = {}) {
    const { statusCode, body } = await request(`${this.url}/v3/${path}`, {
      method: 'POST',
      body: JSON.stringify(payload),
      reset: true,
    });
    const reply = await body.text();
    if (statusCode !== 200) throw new Error(reply);
    return JSON.parse(reply) as Reply;
  }

  async isLeader() {
    type Status = { leader: string; header: { member_id: string } };
    const { leader, header } = await this.call<Status>('maintenance/status');
    return leader === header.member_id;
  }

  async keys(root: string) {
    const all = { key: btoa(`${root}/`), range_end: btoa(`${root}0`) };
    const { kvs = [] } = await this.call<{ kvs?: { key: string }[] }>('kv/range', all);
    return kvs.map(({ key }) => atob(key));
  }

  async leases() {
    return (await this.call<{ leases?: { ID: string }[] }>('lease/leases')).leases ?? [];
  }

  watches() {
    return this.metric('etcd_debugging_mvcc_watcher_total');
  }

  async metric(name: string) {
    const { body } = await request(`${this.url}/metrics`, { reset: true });
    return Number(new RegExp(`^${name} (.*)$`, 'm').exec(await body.text())![1]);
  }

  protected command() {
    const members = this.peerUrls.map((url, index) => `m${index}=${url}`);
    const args = [
      `--name=m${this.peerUrls.indexOf(this.peerUrl)}`,
      `--data-dir=${this.folder}/data`,
      `--listen-client-urls=${this.url}`,
      `--advertise-client-urls=${this.url}`,
      `--listen-peer-urls=${this.peerUrl}`,
      `--initial-advertise-peer-urls=${this.peerUrl}`,
      `--initial-cluster=${members.join(',')}`,
      ...(this.options.args ?? []),
    ];
    return { program: programOf('etcd'), args };
  }

  protected async probe() {
    const options = { dispatcher: this.options.tls, reset: true, headersTimeout: 2000 };
    const { body } = await request(`${this.url}/health`, options);
    return (await body.text()).includes('"true"');
  }
}
