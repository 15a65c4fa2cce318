// Builds the library twice: Nest 11 apps load CommonJS, and Nest 12 apps load ES modules.
import { execFileSync } from 'node:child_process';
import { rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';

const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');

for (const [format, project] of [
  ['esm', 'tsconfig.lib.json'],
  ['cjs', 'tsconfig.cjs.json'],
]) {
  rmSync(`dist/${format}`, { recursive: true, force: true });
  execFileSync(process.execPath, [tsc, '-p', `libs/redis-lock/${project}`], { stdio: 'inherit' });
}
writeFileSync('dist/cjs/package.json', '{ "type": "commonjs" }\n');
