/** What a terminal would act on or hide: control and format characters, and line separators. */
const UNPRINTABLE = /[\p{C}\p{Zl}\p{Zp}]/gu;
const PLAIN_WORD = /^[\p{L}\p{N}_][\p{L}\p{N}_:#./@+=-]*$/u;
const CREDENTIALS = /(?<=:\/\/).*(?=@)/s;

/** Keys come from users. This form is inert on a terminal, and pastes back into bash or zsh. */
export function shellWord(text: string): string {
  return PLAIN_WORD.test(text) ? text : `$'${printable(text.replace(/[\\']/g, '\\$&'))}'`;
}

export function safeJson(value: unknown): string {
  const escape = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return JSON.stringify(value).replace(UNPRINTABLE, (found) =>
    found.split('').map(escape).join(''),
  );
}

/** An error may quote an argument, a URL or a server's reply. */
export function safeMessage(message: string): string {
  return printable(message.replace(CREDENTIALS, '***').replaceAll('\n', ' '));
}

function printable(text: string): string {
  return text.replace(UNPRINTABLE, (found) =>
    Buffer.from(found).toString('hex').replace(/../g, '\\x$&'),
  );
}
