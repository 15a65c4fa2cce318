import { randomBytes } from 'node:crypto';

export const ORIGIN_BYTES = 10;
const SEQUENCE_DIGITS = 12;

/** Makes row ids: 16 bytes in hex, which name the store that made them and sort by age. */
export class ClaimIds {
  readonly origin = randomBytes(ORIGIN_BYTES).toString('hex');
  #sequence = 0;

  next(): string {
    return this.origin + (this.#sequence++).toString(16).padStart(SEQUENCE_DIGITS, '0');
  }
}

export function originOf(claimId: string): string {
  return claimId.slice(0, 2 * ORIGIN_BYTES);
}
