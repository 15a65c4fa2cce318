import type { Summary } from './statistics.js';

export const number = (value: number) =>
  value.toLocaleString('en', { maximumSignificantDigits: 3 });

export const withSpread = ({ median, spread }: Summary) =>
  Number.isNaN(median) ? '' : `${number(median)} ±${Math.round(100 * spread)}%`;

export const times = (ratio: number) => `${ratio.toFixed(ratio < 10 ? 2 : 0)}×`;

export function table(head: string[], rows: string[][]) {
  return [head, head.map(() => '---'), ...rows]
    .map((cells) => `| ${cells.join(' | ')} |`)
    .join('\n');
}
