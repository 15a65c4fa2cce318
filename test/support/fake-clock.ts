import { execFileSync } from 'node:child_process';
import { renameSync, writeFileSync } from 'node:fs';
import { programOf } from './server-process.js';

/** A wall clock for child processes, which a test can move while they run. */
export function fakeClock(file: string) {
  const set = (seconds: number) => {
    writeFileSync(`${file}.next`, `${seconds < 0 ? '' : '+'}${seconds}\n`);
    renameSync(`${file}.next`, file);
  };
  set(0);
  const args = ['-m', '-f', '+0', 'printenv', 'LD_PRELOAD'];
  const library = execFileSync(programOf('faketime'), args, { encoding: 'utf8' }).trim();
  const env = {
    // libc comes next so that Redis's allocator does not call the clock while it is being set up.
    LD_PRELOAD: `${library} libc.so.6`,
    FAKETIME_TIMESTAMP_FILE: file,
    FAKETIME_NO_CACHE: '1',
    FAKETIME_DONT_FAKE_MONOTONIC: '1',
  };
  return { env, set };
}
