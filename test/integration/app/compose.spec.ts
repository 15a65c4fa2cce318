import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { beforeAll, expect, it } from '@jest/globals';
import { Environment, readConfig } from '../../../apps/order-payment/src/config.js';
import { describeWith } from '../../support/describe-with.js';
import { programOf } from '../../support/server-process.js';

interface Service {
  environment: Record<string, string>;
  ports?: { host_ip: string }[];
  volumes?: { type: string; source: string }[];
}

const compose = (...args: string[]) =>
  execFileSync(programOf('compose'), args, { encoding: 'utf8', env: { HOME: process.env.HOME } });

describeWith(['compose'], 'docker-compose.yml', () => {
  let services: Record<string, Service>;

  beforeAll(() => {
    ({ services } = JSON.parse(compose('config', '--format', 'json')) as {
      services: typeof services;
    });
  });

  it('is valid, with three instances, their servers and monitoring', () => {
    expect(compose('config', '-q')).toBe('');
    expect(Object.keys(services).sort().join(' ')).toBe(
      'app1 app2 app3 grafana postgres prometheus redis',
    );
  });

  it('publishes ports on loopback only', () => {
    const ports = Object.values(services).flatMap((service) => service.ports ?? []);
    expect(new Set(ports.map((port) => port.host_ip))).toEqual(new Set(['127.0.0.1']));
  });

  it('mounts only files that exist', () => {
    const volumes = Object.values(services).flatMap((service) => service.volumes ?? []);
    const sources = volumes.filter(({ type }) => type === 'bind').map(({ source }) => source);
    expect(sources.filter((source) => existsSync(source))).toHaveLength(4);
  });

  it.each(['app1', 'app2', 'app3'])('gives %s settings that only development accepts', (name) => {
    const { environment } = services[name]!;
    expect(readConfig(Environment, environment).INSTANCE_NAME).toBe(name);
    expect(() => readConfig(Environment, { ...environment, NODE_ENV: 'production' })).toThrow(
      'CALLBACK_SECRET: is the published development secret',
    );
  });
});
