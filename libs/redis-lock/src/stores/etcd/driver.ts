import { Etcd3 } from 'etcd3';
import type { IOptions, Namespace } from 'etcd3';

/*
 * All that reaches inside etcd3. Its public interface cannot give a client's settings, add a header
 * to a request, or close the connection that a login opens.
 */

type Policy = NonNullable<NonNullable<IOptions['faultHandling']>['global']>;

interface Authenticator {
  getMetadata(): Promise<{ set(name: string, value: string): void }>;
  getCredentialsFromHost(host: string, name: string, password: string): Promise<string>;
}

/** Core retries. The driver's own retries would hide a lost reply, and its breaker a recovery. */
const NO_POLICY = { execute: (send: () => unknown) => send() } as unknown as Policy;

export function settingsOf(client: Namespace): { options: IOptions; prefix: Buffer } {
  return client as unknown as { options: IOptions; prefix: Buffer };
}

export function createClient(options: IOptions, timeout: number): Etcd3 {
  const client = new Etcd3({
    ...options,
    // The shared pool would hand a new client the old one's dead socket and its back-off.
    grpcOptions: { ...options.grpcOptions, 'grpc.use_local_subchannel_pool': 1 },
    faultHandling: { global: NO_POLICY, host: () => NO_POLICY },
  });
  const { authenticator } = (client as unknown as { pool: { authenticator: Authenticator } }).pool;
  const getMetadata = authenticator.getMetadata.bind(authenticator);
  // With this header, a member that has no leader says so, and does not just stay silent.
  authenticator.getMetadata = async () => {
    const metadata = await getMetadata();
    metadata.set('hasleader', 'true');
    return metadata;
  };
  authenticator.getCredentialsFromHost = async (_host, name, password) => {
    const anonymous = createClient({ ...options, auth: undefined }, timeout);
    const login = anonymous.auth.authenticate({ name, password }, deadlineIn(timeout));
    return (await login.finally(() => anonymous.close())).token;
  };
  return client;
}

export function deadlineIn(timeout: number): { deadline: number } {
  return { deadline: Date.now() + timeout };
}
