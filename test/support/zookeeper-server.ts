import { writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import zookeeper from 'node-zookeeper-client';
import { freePort, HOST, programOf, ServerProcess } from './server-process.js';

/** One server of a ZooKeeper ensemble. Its data outlasts a restart. Sessions last 1 s or more. */
export class ZooKeeperServer extends ServerProcess {
  constructor(
    readonly port: number,
    id: number,
    config: string[],
  ) {
    super();
    const lines = [
      `dataDir=${this.folder}`,
      `clientPort=${port}`,
      `clientPortAddress=${HOST}`,
      'tickTime=500',
      'initLimit=40',
      'syncLimit=6',
      'maxSessionTimeout=60000',
      'maxClientCnxns=0',
      'preAllocSize=1024',
      'admin.enableServer=false',
      '4lw.commands.whitelist=mntr',
    ];
    writeFileSync(join(this.folder, 'zoo.cfg'), [...lines, ...config, ''].join('\n'));
    writeFileSync(join(this.folder, 'myid'), String(id));
  }

  static async start(config: string[] = []) {
    return new ZooKeeperServer(await freePort(), 0, config).start();
  }

  static async startCluster(size: number) {
    const member = async (_: unknown, id: number) =>
      `server.${id + 1}=${HOST}:${await freePort()}:${await freePort()}`;
    const members = await Promise.all(Array.from({ length: size }, member));
    return Promise.all(
      members.map(async (_, id) => new ZooKeeperServer(await freePort(), id + 1, members).start()),
    );
  }

  get address() {
    return `${HOST}:${this.port}`;
  }

  /** One figure of the `mntr` command. Undefined while the server has no quorum. */
  async monitor(name: string) {
    const socket = connect(this.port, HOST).setTimeout(2000, () => socket.destroy());
    socket.write('mntr');
    return new RegExp(`^zk_${name}\\t(.*)$`, 'm').exec(await text(socket))?.[1];
  }

  /** The paths of all nodes below this one. */
  async keys(root: string) {
    const client = zookeeper.createClient(this.address);
    const below = async (path: string): Promise<string[]> => {
      const names = await new Promise<string[]>((resolve, reject) =>
        client.getChildren(path, (error, children = []) =>
          error && error.name !== 'NO_NODE' ? reject(new Error(error.name)) : resolve(children),
        ),
      );
      const paths = names.map((name) => `${path}/${name}`);
      return paths.concat(...(await Promise.all(paths.map(below))));
    };
    client.connect();
    return below(`/${root}`).finally(() => client.close());
  }

  async watches() {
    return Number(await this.monitor('watch_count'));
  }

  async isLeader() {
    return (await this.monitor('server_state')) === 'leader';
  }

  protected command() {
    const env = {
      ...process.env,
      JMXDISABLE: 'true',
      SERVER_JVMFLAGS: '-Xmx256m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC',
    };
    const args = ['start-foreground', join(this.folder, 'zoo.cfg')];
    return { program: programOf('zookeeper'), args, options: { env } };
  }

  protected probe() {
    return this.monitor('server_state');
  }
}
