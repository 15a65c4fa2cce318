import { execFile } from 'node:child_process';
import { cpSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { promisify } from 'node:util';

const CHECKOUT = process.cwd();
const NOT_SOURCE = new Set(['.git', '.data', 'coverage', 'dist', 'node_modules']);

/** What npm or a Git hook sets for the checkout must not reach the commands run outside it. */
const env = Object.fromEntries(
  Object.entries(process.env).filter(
    ([name]) => !/^(GIT_|npm_package_|npm_config_local_prefix)/.test(name),
  ),
);

/** Gives what the command printed, or rejects with it. */
export async function run(cwd: string, program: string, ...args: string[]) {
  try {
    return (await promisify(execFile)(program, args, { cwd, env, timeout: 480_000 })).stdout;
  } catch (cause) {
    const { message, stdout } = cause as Error & { stdout: string };
    throw new Error(`${message}\n${stdout}`, { cause });
  }
}

/** Makes a repository of the checkout as it is now, so that building it leaves `dist` alone. */
export async function copySource(folder: string) {
  cpSync(CHECKOUT, folder, { recursive: true, filter: (path) => !NOT_SOURCE.has(basename(path)) });
  const author = [
    '-c',
    'user.name=test',
    '-c',
    'user.email=test@example.com',
    '-c',
    'commit.gpgsign=false',
  ];
  await run(folder, 'git', 'init');
  await run(folder, 'git', 'add', '--all');
  await run(folder, 'git', ...author, 'commit', '--quiet', '--message', 'Source');
  symlinkSync(join(CHECKOUT, 'node_modules'), join(folder, 'node_modules'));
}

/** Makes an app with the fixtures as its files, and installs these packages into it. */
export async function createApp(folder: string, type: 'commonjs' | 'module', packages: string[]) {
  mkdirSync(folder);
  cpSync(join(CHECKOUT, 'test/package/fixtures'), folder, { recursive: true });
  writeFileSync(join(folder, 'package.json'), JSON.stringify({ private: true, type }));
  await install(folder, packages);
}

export function install(folder: string, packages: string[]) {
  return run(folder, 'npm', 'install', '--prefer-offline', '--no-audit', '--no-fund', ...packages);
}
