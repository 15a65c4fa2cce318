import { createRequire } from 'node:module';
import { jest } from '@jest/globals';

/**
 * Lets a CommonJS package `require` these ES modules, which Node 20 can do and Jest on it cannot.
 * Import the package only after this has settled.
 */
export async function allowRequire(inPackage: string, ...modules: string[]) {
  const fromPackage = createRequire(createRequire(import.meta.url).resolve(inPackage));
  for (const path of modules.map((name) => fromPackage.resolve(name))) {
    const loaded: unknown = await import(path);
    jest.doMock(path, () => loaded);
  }
}
