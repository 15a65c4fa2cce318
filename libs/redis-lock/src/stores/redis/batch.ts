import { Command } from 'ioredis';
import type { KeyNames } from './key-names.js';
import { SCRIPT, SCRIPT_SHA } from './lua/script.js';
import type { Operation } from './protocol.js';

const AS_TEXT = { replyEncoding: 'utf8' } as const;

/** The script call for operations of one slot, laid out as lua/script.ts reads it. */
export function toCommand(
  batch: readonly Operation[],
  slot: number,
  names: KeyNames,
  scriptLoaded: boolean,
): Command {
  const { token, grace } = names.shared(slot);
  const args = [scriptLoaded ? SCRIPT_SHA : SCRIPT, `${2 * batch.length + 2}`, token];
  for (const { lock } of batch) args.push(lock);
  args.push(grace);
  for (const { lock } of batch) args.push(names.queue(lock, slot));
  for (let start = 0, end = 1; start < batch.length; start = end++) {
    const first = batch[start]!;
    while (end < batch.length && areAlike(first, batch[end]!)) end++;
    const { mode, ttl } = first.subject;
    args.push(first.name, mode, `${ttl}`, `${first.amount}`, `${end - start}`);
    for (let index = start; index < end; index++) args.push(batch[index]!.subject.owner);
  }
  const command = new Command(scriptLoaded ? 'evalsha' : 'eval', [], AS_TEXT);
  // Set afterwards, since the constructor would copy and convert what is already flat text.
  command.args = args;
  return command;
}

function areAlike(a: Operation, b: Operation): boolean {
  const sameLease = a.subject.mode === b.subject.mode && a.subject.ttl === b.subject.ttl;
  return sameLease && a.name === b.name && a.amount === b.amount;
}
