import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import tseslint from 'typescript-eslint';

const source = 'libs/redis-lock/src';

/** Keeps imports pointing one way: everything imports core, and core imports nothing back. */
const forbidImports = (folder, patterns, paths = []) => ({
  files: [`${source}/${folder}/**/*.ts`],
  ignores: ['**/*.spec.ts'],
  rules: { 'no-restricted-imports': ['error', { patterns, paths }] },
});

export default defineConfig(
  { ignores: ['**/dist', '**/coverage', '.data'] },
  js.configs.recommended,
  tseslint.configs.recommendedTypeChecked,
  {
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_' }],
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      // Errors from a locked body or an abort signal pass through as they are.
      '@typescript-eslint/prefer-promise-reject-errors': ['error', { allowThrowingUnknown: true }],
      eqeqeq: 'error',
    },
  },
  forbidImports(
    'core',
    [{ regex: '^(?!\\./|node:|ms$|rxjs$|@nestjs/common$)', message: 'core stands alone.' }],
    [{ name: '@nestjs/common', allowImportNames: ['HttpException'] }],
  ),
  forbidImports('stores', [{ regex: '/(nest|telemetry|testing)/|^@nestjs/' }]),
  forbidImports('telemetry', [{ regex: '/(nest|stores|testing)/' }]),
  forbidImports('nest', [{ regex: '/(telemetry|testing)/' }]),
  {
    files: ['**/*.spec.ts', 'test/**', '**/*.js'],
    rules: {
      '@typescript-eslint/explicit-function-return-type': 'off',
      '@typescript-eslint/require-await': 'off',
    },
  },
  {
    files: ['**/*.js', 'test/package/fixtures/**'],
    extends: [tseslint.configs.disableTypeChecked],
    rules: { 'no-undef': 'off' },
  },
);
