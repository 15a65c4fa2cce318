import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { expect, it } from '@jest/globals';
import ts from 'typescript';

const SAMPLE = /^[ \t]*```(?:ts|typescript)\n(.*?)^[ \t]*```/gms;

/** Each sample as a module of its own, padded so that its line numbers are those of its page. */
function samplesOf(page: string, text: string) {
  return Array.from(text.matchAll(SAMPLE), ({ 1: code, index }, count): [string, string] => {
    const padding = '\n'.repeat(text.slice(0, index).split('\n').length);
    return [resolve(`${page}.${count + 1}.ts`), `${padding}${code}\nexport {};\n`];
  });
}

function errorsIn(samples: Map<string, string>) {
  const { config } = ts.readConfigFile('tsconfig.json', (path) => ts.sys.readFile(path)) as {
    config: unknown;
  };
  const { options } = ts.parseJsonConfigFileContent(config, ts.sys, process.cwd());
  const host = ts.createCompilerHost(options);
  host.readFile = (path) => samples.get(path) ?? ts.sys.readFile(path);
  const program = ts.createProgram([...samples.keys()], options, host);
  const diagnostics = [...samples.keys()].flatMap((path) =>
    ts.getPreEmitDiagnostics(program, program.getSourceFile(path)),
  );
  return diagnostics.map((diagnostic) => ts.formatDiagnostic(diagnostic, host));
}

it('compiles every TypeScript sample of the README and the docs', () => {
  const docs = readdirSync('docs').filter((name) => name.endsWith('.md'));
  const pages = ['README.md', ...docs.map((name) => `docs/${name}`)].filter(existsSync);
  const samples = pages.flatMap((page) => samplesOf(page, readFileSync(page, 'utf8')));
  expect(samples.length).toBeGreaterThan(0);
  // A sample that is wrong on purpose shows that the check can fail.
  const control = samplesOf(
    'control.md',
    "\n```ts\nimport { missing } from 'nest-distributed-lock';\n```",
  );
  expect(errorsIn(new Map([...samples, ...control]))).toEqual([
    expect.stringMatching(/^control.md.1.ts\(3,10\).*no exported member 'missing'/),
  ]);
}, 180_000);
