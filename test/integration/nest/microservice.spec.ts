import { afterEach, describe, expect, it } from '@jest/globals';
import { Catch, Controller, HttpException, UseFilters } from '@nestjs/common';
import { ClientProxyFactory, MessagePattern, Transport } from '@nestjs/microservices';
import { Test } from '@nestjs/testing';
import { currentLock, DistributedLock, LockBusyError } from 'nest-distributed-lock';
import type { LockError } from 'nest-distributed-lock';
import { TestLocks } from 'nest-distributed-lock/testing';
import { lastValueFrom, of } from 'rxjs';
import { freePort, HOST } from '../../support/server-process.js';
import { SILENT, startWebApp } from './web-app.js';
import { describeOnRedis } from './with-redis.js';

@Catch(LockBusyError)
class BusyFilter {
  catch = (error: LockError) => of(`filtered ${error.code}`);
}

@Catch(HttpException)
class HttpFilter {
  catch = (error: HttpException) => of(`filtered ${error.getStatus()}`);
}

@Controller()
class Orders {
  @DistributedLock({ key: ([id]) => ['secret', id] })
  @MessagePattern('pay')
  async pay(id: string) {
    if (id === 'throws') throw new Error('private detail');
    return 'paid';
  }

  @MessagePattern('stream')
  @DistributedLock({ key: ([id]) => ['secret', id], observable: true })
  stream(_id: string) {
    return of('paid');
  }

  @MessagePattern('current')
  current() {
    try {
      return currentLock().key;
    } catch {
      return 'no lock';
    }
  }

  @MessagePattern('busy-filter')
  @UseFilters(BusyFilter)
  busyFilter(id: string) {
    return this.pay(id);
  }

  @MessagePattern('http-filter')
  @UseFilters(HttpFilter)
  httpFilter(id: string) {
    return this.pay(id);
  }
}

const toClose: { close(): unknown }[] = [];
afterEach(async () => {
  for (const each of toClose.splice(0).reverse()) await each.close();
});

async function startPure(config: object) {
  const faults = new TestLocks();
  const builder = Test.createTestingModule({ imports: [faults.module], controllers: [Orders] });
  const app = (await builder.setLogger(SILENT).compile()).createNestMicroservice(config);
  toClose.push(app);
  await app.listen();
  return faults;
}

async function startHybrid(config: object) {
  const { faults } = await startWebApp({
    controllers: [Orders],
    beforeListen: (app) => (app.connectMicroservice(config), app.startAllMicroservices()),
  });
  return faults;
}

describe.each([
  ['a hybrid app', startHybrid],
  ['a microservice', startPure],
])('a locked message handler of %s', (_name, startServer) => {
  async function start() {
    const config = {
      transport: Transport.TCP,
      options: { host: HOST, port: await freePort() },
    } as const;
    const faults = await startServer(config);
    const client = ClientProxyFactory.create(config);
    toClose.push(client);
    faults.makeBusy('secret:busy');
    faults.makeUnavailable('secret:down');
    return {
      faults,
      send: (pattern: string, id: string) => lastValueFrom(client.send<string>(pattern, id)),
    };
  }

  it.each(['pay', 'stream'])(
    'replies to %s with the code of a lock error, and no key',
    async (pattern) => {
      const { send, faults } = await start();
      faults.makeLost('secret:lost');
      expect(await send(pattern, 'free')).toBe('paid');
      for (const [id, code, statusCode] of [
        ['busy', 'LOCK_BUSY', 409],
        ['down', 'LOCK_UNAVAILABLE', 503],
        ['lost', 'LOCK_LOST', 500],
        ['long'.repeat(300), 'LOCK_USAGE', 400],
      ] as const) {
        const message = expect.not.stringContaining('secret');
        await expect(send(pattern, id)).rejects.toEqual({
          status: 'error',
          statusCode,
          code,
          message,
        });
      }
    },
  );

  it("leaves the app's filters, and its other errors, as they were", async () => {
    const { send } = await start();
    expect(await send('busy-filter', 'busy')).toBe('filtered LOCK_BUSY');
    await expect(send('busy-filter', 'down')).rejects.toMatchObject({ code: 'LOCK_UNAVAILABLE' });
    expect(await send('http-filter', 'down')).toBe('filtered 503');
    await expect(send('pay', 'throws')).rejects.toEqual({
      status: 'error',
      message: 'Internal server error',
    });
  });

  it('lets no message re-enter the lock of another on the same connection', async () => {
    const { send, faults } = await start();
    await Promise.all(Array.from({ length: 20 }, () => send('pay', 'one')));
    expect(faults.acquired).toHaveLength(20);
  });
});

describeOnRedis('a message from a broker', (redis) => {
  it('does not re-enter a lock whose body connected to the broker', async () => {
    const config = {
      transport: Transport.REDIS,
      options: { host: HOST, port: redis().port },
    } as const;
    const client = ClientProxyFactory.create(config);
    toClose.push(client);
    const reply = await new TestLocks().service.withLock('boot', async () => {
      await startHybrid(config);
      return lastValueFrom(client.send<string>('current', ''));
    });
    expect(reply).toBe('no lock');
  });
});
