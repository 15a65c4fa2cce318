import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll } from '@jest/globals';
import { HOST, programOf } from '../../support/server-process.js';

/** One self-signed certificate for the suite, as its authority, its server and its client. */
export function useCertificate() {
  const paths = { key: '', cert: '' };
  let folder: string;
  beforeAll(() => {
    folder = mkdtempSync(join(tmpdir(), 'nest-lock-tls-'));
    Object.assign(paths, { key: join(folder, 'key.pem'), cert: join(folder, 'cert.pem') });
    const request = `req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:${HOST},DNS:localhost`;
    const args = [...request.split(' '), '-keyout', paths.key, '-out', paths.cert];
    execFileSync(programOf('openssl'), args, { stdio: 'ignore' });
  });
  afterAll(() => rmSync(folder, { recursive: true }));
  const read = () => {
    const cert = readFileSync(paths.cert);
    return { ca: cert, cert, key: readFileSync(paths.key) };
  };
  return { paths, read };
}
