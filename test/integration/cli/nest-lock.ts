import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { text } from 'node:stream/consumers';
import type { LockInfo } from 'nest-distributed-lock';

const { bin } = JSON.parse(readFileSync('package.json', 'utf8')) as { bin: Record<string, string> };
export const PROGRAM = resolve(bin['nest-lock']!);

export interface Listing {
  locks: LockInfo[];
  truncated: boolean;
}

/** Runs the built command, so `npm run build` comes first. */
export async function nestLock(args: string[], env: NodeJS.ProcessEnv = {}) {
  const child = spawn(process.execPath, [PROGRAM, ...args], { env });
  const [stdout, stderr] = await Promise.all([
    text(child.stdout),
    text(child.stderr),
    once(child, 'close'),
  ]);
  return { code: child.exitCode, stdout, stderr };
}

export async function nestLockJson<Output>(args: string[], env?: NodeJS.ProcessEnv) {
  const { code, stdout, stderr } = await nestLock([...args, '--json'], env);
  if (code !== 0) throw new Error(`nest-lock ended with ${code}: ${stderr}${stdout}`);
  return JSON.parse(stdout) as Output;
}
