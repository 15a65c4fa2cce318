import { number } from './format.js';
import type { Standing } from './race.js';

const [WIDTH, BARS_FROM, BARS_WIDTH, ROW] = [760, 300, 370, 22];
const COLOURS = { ours: '#1a7f64', peer: '#8b949e', limit: '#d0d7de' };

/** Calls per second, in one group of bars per workload. Each group has its own scale. */
export function drawChart(groups: Record<string, Standing[]>) {
  const shapes: string[] = [];
  let y = 10;
  for (const [title, standings] of Object.entries(groups)) {
    const most = Math.max(...standings.map(({ rate }) => rate.median));
    shapes.push(`<text x="12" y="${(y += ROW)}" font-weight="bold">${title}</text>`);
    for (const { contender, rate } of standings) {
      const width = Math.round((BARS_WIDTH * rate.median) / most);
      y += ROW;
      shapes.push(
        `<text x="${BARS_FROM - 8}" y="${y}" text-anchor="end">${contender.label}</text>`,
        `<rect x="${BARS_FROM}" y="${y - 13}" width="${width}" height="17" fill="${COLOURS[contender.role]}"/>`,
        `<text x="${BARS_FROM + width + 6}" y="${y}">${number(rate.median)}/s</text>`,
      );
    }
    y += ROW / 2;
  }
  const size = `width="${WIDTH}" height="${y + 10}"`;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="13">`,
    `<rect ${size} fill="#fff"/>`,
    ...shapes,
    '</svg>\n',
  ].join('\n');
}
