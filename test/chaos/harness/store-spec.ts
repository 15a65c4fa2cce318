import type { LockStore } from 'nest-distributed-lock';

/** A store for another process: a module whose default export makes it, and JSON arguments. */
export interface StoreSpec {
  factory: string;
  args: unknown;
}

export async function createStore({ factory, args }: StoreSpec) {
  return ((await import(factory)) as { default: (args: unknown) => LockStore }).default(args);
}
