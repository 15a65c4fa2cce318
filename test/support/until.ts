import { setTimeout as sleep } from 'node:timers/promises';

/** Polls until the check gives something truthy, and gives that. A throw counts as "not yet". */
export async function until<T>(check: () => T | Promise<T>, timeout = 20_000) {
  const deadline = performance.now() + timeout;
  for (;;) {
    let cause;
    try {
      const value = await check();
      if (value) return value;
    } catch (error) {
      cause = error;
    }
    if (performance.now() > deadline) throw new Error(`Timed out on ${String(check)}`, { cause });
    await sleep(10);
  }
}

/** A promise that the test settles by hand. */
export function gate<T = void>() {
  let open!: (value: T) => void;
  const opened = new Promise<T>((resolve) => (open = resolve));
  return { open, opened };
}

/** Keeps the event loop from turning, as a long computation would. */
export function blockFor(ms: number) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}
