import { AsyncResource } from 'node:async_hooks';
import { performance } from 'node:perf_hooks';

/** Milliseconds on the monotonic clock, which a change of the wall clock does not move. */
export function now(): number {
  return performance.now();
}

/** Something that acts at one time to come. `ring` must not throw. */
export abstract class Alarm {
  dueAt = Infinity;
  heapIndex = -1;
  abstract ring(time: number): void;
}

/** Keeps a burst of due alarms from blocking the event loop. */
const RINGS_PER_TURN = 500;
const MAX_TIMER_DELAY = 2 ** 31 - 1;

/** One Node timer for every deadline of an app, over a binary heap. */
export class AlarmClock {
  readonly #heap: Alarm[] = [];
  #timer: NodeJS.Timeout | undefined;
  #timerDueAt = Infinity;

  // Bound, so that alarms do not run in the async context of whichever request set the timer.
  readonly #ringDue = AsyncResource.bind(() => {
    const time = now();
    for (let rung = 0; rung < RINGS_PER_TURN; rung++) {
      const alarm = this.#heap[0];
      if (!alarm || alarm.dueAt > time) break;
      this.clear(alarm);
      alarm.ring(time);
    }
    this.#timer = undefined;
    this.#timerDueAt = Infinity;
    this.#arm();
  });

  // After a blocked event loop, replies that have arrived are read before their deadlines ring.
  readonly #afterPendingReplies = (): void => void setImmediate(this.#ringDue);

  set(alarm: Alarm, dueAt: number): void {
    alarm.dueAt = dueAt;
    if (alarm.heapIndex < 0) {
      alarm.heapIndex = this.#heap.push(alarm) - 1;
      if (alarm.heapIndex === 0) this.#timer?.ref();
    }
    this.#settle(alarm);
    if (dueAt < this.#timerDueAt) this.#arm();
  }

  clear(alarm: Alarm): void {
    const index = alarm.heapIndex;
    if (index < 0) return;
    alarm.heapIndex = -1;
    const last = this.#heap.pop()!;
    if (last !== alarm) {
      last.heapIndex = index;
      this.#settle(last);
    } else if (index === 0) {
      this.#timer?.unref();
    }
  }

  #arm(): void {
    const next = this.#heap[0];
    if (!next) return;
    clearTimeout(this.#timer);
    const time = now();
    const delay = Math.min(Math.ceil(next.dueAt - time), MAX_TIMER_DELAY);
    this.#timerDueAt = Math.min(next.dueAt, time + MAX_TIMER_DELAY);
    this.#timer = setTimeout(this.#afterPendingReplies, Math.max(delay, 1));
  }

  /** Moves an alarm up or down from its index to where the heap is in order. */
  #settle(alarm: Alarm): void {
    const heap = this.#heap;
    let index = alarm.heapIndex;
    const moveInto = (from: number): void => {
      (heap[index] = heap[from]!).heapIndex = index;
      index = from;
    };
    while (index > 0 && heap[(index - 1) >> 1]!.dueAt > alarm.dueAt) moveInto((index - 1) >> 1);
    for (let child = 2 * index + 1; child < heap.length; child = 2 * index + 1) {
      if (child + 1 < heap.length && heap[child + 1]!.dueAt < heap[child]!.dueAt) child++;
      if (heap[child]!.dueAt >= alarm.dueAt) break;
      moveInto(child);
    }
    (heap[index] = alarm).heapIndex = index;
  }
}
