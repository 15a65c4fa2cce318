import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

/** What to undo when the demo ends, last first. */
export type Cleanups = (() => Promise<unknown>)[];

export const LOOPBACK = '127.0.0.1';

/** The first free port from this one on. */
export async function freePort(from: number): Promise<number> {
  const probe = createServer().listen(from, LOOPBACK);
  try {
    await once(probe, 'listening');
    return from;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'EADDRINUSE') throw error;
    return await freePort(from + 1);
  } finally {
    await new Promise((closed) => probe.close(closed));
  }
}

/** Waits until a child process listens on its port, and arranges for it to end with the demo. */
export async function supervise(
  name: string,
  child: ChildProcess,
  port: number,
  cleanups: Cleanups,
): Promise<void> {
  await once(child, 'spawn');
  const exited = once(child, 'exit');
  cleanups.push(() => (child.kill(), exited));
  while (!(await isListening(port))) {
    if (child.exitCode !== null || child.signalCode) throw new Error(`${name} did not start`);
    await sleep(50);
  }
}

function isListening(port: number): Promise<boolean> {
  const socket = connect(port, LOOPBACK);
  return once(socket, 'connect')
    .then(Boolean, () => false)
    .finally(() => socket.destroy());
}
