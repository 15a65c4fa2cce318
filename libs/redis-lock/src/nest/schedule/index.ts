export { OncePerTick } from './once-per-tick.decorator.js';
export type { OncePerTickOptions } from './once-per-tick.decorator.js';
