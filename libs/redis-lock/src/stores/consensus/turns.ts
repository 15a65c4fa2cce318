/** Runs the tasks that share a name one after another. */
export class Turns {
  readonly #last = new Map<string, Promise<void>>();

  /** With `patience`, a task starts after that many milliseconds even if its turn has not come. */
  take<Result>(name: string, task: () => Promise<Result>, patience?: number): Promise<Result> {
    const previous = this.#last.get(name);
    const result = previous ? within(previous, patience).then(task) : task();
    const forget = (): void => {
      if (this.#last.get(name) === ended) this.#last.delete(name);
    };
    const ended = result.then(forget, forget);
    this.#last.set(name, ended);
    return result;
  }
}

/**
 * How long a claim waits for this app's earlier claims on the key to join the queue. That keeps
 * their order, and the limit keeps a burst of them from timing out.
 */
export function joinPatience(storeTimeout: number): number {
  return storeTimeout / 4;
}

function within(previous: Promise<void>, patience: number | undefined): Promise<void> {
  if (patience === undefined) return previous;
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, patience);
    void previous.then(() => {
      clearTimeout(timer);
      resolve();
    });
  });
}
