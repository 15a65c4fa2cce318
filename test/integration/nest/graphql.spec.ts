import { expect, it } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { Catch, UseFilters } from '@nestjs/common';
import { Args, GraphQLModule, Parent, Query, ResolveField, Resolver } from '@nestjs/graphql';
import { DistributedLock, LockBusyError } from 'nest-distributed-lock';
import { startWebApp } from './web-app.js';

const typeDefs = `
  type Order { id: String, total: Int }
  type Query { order(id: String): Order, filtered(id: String): Order, returned(id: String): Order }
`;

@Catch(LockBusyError)
class FallBack {
  catch = (error: LockBusyError) => ({ id: `filtered ${error.getStatus()}` });
}

@Catch()
class HandBack {
  catch = (error: unknown) => error;
}

@Resolver('Order')
class Orders {
  @DistributedLock({ key: ([id]) => ['secret', id] })
  @Query()
  async order(@Args('id') id: string) {
    if (id === 'throws') throw new Error('No such order');
    return { id };
  }

  @ResolveField()
  @DistributedLock({ key: ([order]) => ['secret-total', order.id] })
  async total(@Parent() _order: { id: string }) {
    return 7;
  }

  @Query()
  @UseFilters(FallBack)
  filtered(@Args('id') id: string) {
    return this.order(id);
  }

  @Query()
  @UseFilters(HandBack)
  returned(@Args('id') id: string) {
    return this.order(id);
  }
}

async function start() {
  const imports = [
    GraphQLModule.forRoot({
      driver: ApolloDriver,
      typeDefs,
      includeStacktraceInErrorResponses: true,
    }),
  ];
  const { get, faults } = await startWebApp({ imports, providers: [Orders] });
  faults.makeBusy('secret:busy');
  faults.makeBusy('secret-total:1');
  faults.makeUnavailable('secret:down');
  faults.makeLost('secret:lost');
  return async (query: string) => {
    const headers = { 'content-type': 'application/json' };
    const { text } = await get('/graphql', {
      method: 'POST',
      headers,
      body: JSON.stringify({ query }),
    });
    expect(text).not.toContain('secret');
    return JSON.parse(text) as unknown;
  };
}

it('gives a GraphQL client the code of a lock error, and no key', async () => {
  const ask = await start();
  expect(await ask('{ order(id: "2") { total } }')).toEqual({ data: { order: { total: 7 } } });
  for (const [query, code, status] of [
    ['{ order(id: "busy") { id } }', 'LOCK_BUSY', 409],
    ['{ order(id: "down") { id } }', 'LOCK_UNAVAILABLE', 503],
    ['{ order(id: "lost") { id } }', 'LOCK_LOST', 500],
    ['{ order { id } }', 'LOCK_USAGE', 500],
    ['{ order(id: "1") { total } }', 'LOCK_BUSY', 409],
    ['{ returned(id: "busy") { id } }', 'LOCK_BUSY', 409],
  ] as const) {
    expect(await ask(query)).toMatchObject({ errors: [{ extensions: { code, status } }] });
  }
});

it("leaves a GraphQL app's filters, and its other errors, as they were", async () => {
  const ask = await start();
  expect(await ask('{ filtered(id: "busy") { id } }')).toEqual({
    data: { filtered: { id: 'filtered 409' } },
  });
  expect(await ask('{ order(id: "throws") { id } }')).toMatchObject({
    errors: [{ message: 'No such order' }],
  });
});
