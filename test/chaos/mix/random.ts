import { createHash } from 'node:crypto';

/** A stream of choices that depends only on its seed. */
export class Random {
  #drawn = 0;

  constructor(private readonly seed: string) {}

  between(least: number, most: number) {
    const digest = createHash('sha256').update(`${this.seed} ${this.#drawn++}`).digest();
    return least + (digest.readUInt32BE() % (most - least + 1));
  }

  pick<T>(choices: readonly T[]) {
    return choices[this.between(0, choices.length - 1)]!;
  }
}
