import type { EventEmitter } from 'node:events';
import type { Socket } from 'node:net';
import zookeeper from 'node-zookeeper-client';
import type { Client } from 'node-zookeeper-client';

/*
 * All that reaches inside node-zookeeper-client. Its public interface cannot give a client's
 * settings, leave a silent server, or stop without a reply from one.
 */

export interface Credential {
  readonly scheme: string;
  readonly auth: Buffer;
}

export interface ClientSettings {
  /** The connection string. */
  readonly servers: string;
  readonly credentials: readonly Credential[];
  readonly sessionTimeout?: number;
}

interface ConnectionManager extends EventEmitter {
  readonly connectionStringParser: { getConnectionString(): string };
  readonly credentials: Credential[];
  readonly options: { sessionTimeout: number };
  readonly socket?: Socket;
  readonly connectTimeoutHandler?: NodeJS.Timeout;
  xid: number;
  findNextServer(connectTo: (server: unknown) => void): void;
  onSocketData(data: Buffer): void;
}

const CONNECTING = 1;
const REQUEST_IDS = 2 ** 30;
const RECONNECT_DELAY = 200;

export function settingsOf(client: Client): ClientSettings {
  const { connectionStringParser, credentials, options } = managerOf(client);
  const servers = connectionStringParser.getConnectionString();
  return { servers, credentials, sessionTimeout: options.sessionTimeout };
}

export class Driver {
  readonly client: Client;
  /** The last reply that the driver could not read. */
  fault: unknown;
  readonly #manager: ConnectionManager;
  #stopped = false;

  constructor({ servers, credentials, sessionTimeout }: ClientSettings, onAttempt: () => void) {
    this.client = zookeeper.createClient(servers, { sessionTimeout, spinDelay: RECONNECT_DELAY });
    for (const { scheme, auth } of credentials) this.client.addAuthInfo(scheme, auth);
    const manager = (this.#manager = managerOf(this.client));
    const findNextServer = manager.findNextServer.bind(manager);
    const onSocketData = manager.onSocketData.bind(manager);
    manager.on('state', (state) => state === CONNECTING && onAttempt());
    manager.findNextServer = (connectTo) => {
      if (!this.#stopped) findNextServer((server) => this.#stopped || connectTo(server));
    };
    // The driver would end the process on an error code it does not know, or at request 2³¹.
    manager.onSocketData = (data) => {
      manager.xid %= REQUEST_IDS;
      try {
        onSocketData(data);
      } catch (error) {
        this.fault = error;
        this.reconnect();
      }
    };
  }

  /** Fails the requests under way, and takes the session to the next server. */
  reconnect(): void {
    clearTimeout(this.#manager.connectTimeoutHandler);
    this.#manager.socket?.destroy();
  }

  /** Disconnects for good, without ending the session. */
  stop(): void {
    this.#stopped = true;
    this.reconnect();
  }
}

function managerOf(client: Client): ConnectionManager {
  return (client as unknown as { connectionManager: ConnectionManager }).connectionManager;
}
