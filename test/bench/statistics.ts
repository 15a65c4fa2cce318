export interface Summary {
  median: number;
  /** Half the range of the rounds, as a share of the median. */
  spread: number;
}

export function percentile(values: number[], share: number) {
  return Float64Array.from(values).sort()[Math.floor(share * values.length)] ?? NaN;
}

export function summarize(values: number[]): Summary {
  const median = percentile(values, 0.5);
  return { median, spread: (Math.max(...values) - Math.min(...values)) / 2 / median };
}

/** The most intervals that were open at one moment. */
export function mostAtOnce(starts: number[], ends: number[]) {
  const sortedEnds = Float64Array.from(ends).sort();
  let [ended, most] = [0, 0];
  for (const [started, start] of Float64Array.from(starts).sort().entries()) {
    while (sortedEnds[ended]! <= start) ended++;
    most = Math.max(most, started + 1 - ended);
  }
  return most;
}
