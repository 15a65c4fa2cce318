import { AsyncResource } from 'node:async_hooks';
import { performance } from 'node:perf_hooks';
// Imported, so that a test's fake timers cannot part the timer from the clock that it goes by.
import { clearTimeout, setImmediate, setTimeout } from 'node:timers';

/** Milliseconds on the monotonic clock, which a change of the wall clock does not move. */
export function now(): number {
  return performance.now();
}

/** Something that acts at one time to come. `ring` must not throw. */
export abstract class Alarm {
  // Assigned and not defined, which V8 does much faster for a base of many classes.
  declare dueAt: number;
  /** Where the clock has it: an index of the heap, or below `UNSET` for one of the newcomers. */
  declare place: number;

  constructor() {
    this.dueAt = 0;
    this.place = UNSET;
  }

  get isSet(): boolean {
    return this.place !== UNSET;
  }

  abstract ring(time: number): void;
}

const UNSET = -1;
/** Keeps a burst of due alarms from blocking the event loop. */
const RINGS_PER_TURN = 500;
/** Keeps the newcomers few, so that sorting them in is never a long job. */
const MAX_SLEEP = 100;
/** A tick that is later than this means that the process was blocked or frozen. */
const STALL = 150;

/**
 * One Node timer for every deadline of an app. Most alarms are cleared within a millisecond, so
 * they wait unsorted as newcomers, and only those that outlast a tick are sorted into the heap.
 */
export class AlarmClock {
  /** When the process last woke from a stall. */
  wokeAt = -Infinity;
  readonly #heap: Alarm[] = [];
  readonly #newcomers: Alarm[] = [];
  #timer: NodeJS.Timeout | undefined;
  #timerDueAt = Infinity;

  // Bound, so that alarms do not run in the async context of whichever request set the timer.
  readonly #tick = AsyncResource.bind(() => {
    const time = now();
    if (time - this.#timerDueAt > STALL) this.wokeAt = time;
    for (let rung = 0; rung < RINGS_PER_TURN; rung++) {
      const alarm = this.#earliest();
      if (!alarm || alarm.dueAt > time) break;
      this.clear(alarm);
      alarm.ring(time);
    }
    this.#timerDueAt = Infinity;
    const next = this.#earliest();
    if (next) this.#arm(next.dueAt);
  });

  // After a blocked event loop, replies that have arrived are read before their deadlines ring.
  readonly #tickAfterReplies = (): void => void setImmediate(this.#tick);

  set(alarm: Alarm, time: number): void {
    const dueAt = Math.ceil(time);
    const { place } = alarm;
    alarm.dueAt = dueAt;
    if (place === UNSET) alarm.place = UNSET - this.#newcomers.push(alarm);
    else if (place >= 0) this.#sift(alarm, place);
    if (dueAt < this.#timerDueAt) this.#arm(dueAt);
  }

  clear(alarm: Alarm): void {
    const { place } = alarm;
    if (place === UNSET) return;
    alarm.place = UNSET;
    const last = (place >= 0 ? this.#heap : this.#newcomers).pop()!;
    if (last === alarm) return;
    if (place >= 0) return this.#sift(last, place);
    last.place = place;
    this.#newcomers[UNSET - place - 1] = last;
  }

  #earliest(): Alarm | undefined {
    for (let alarm; (alarm = this.#newcomers.pop());) this.#sift(alarm, this.#heap.push(alarm) - 1);
    return this.#heap[0];
  }

  #arm(dueAt: number): void {
    const time = now();
    const delay = Math.max(0, Math.min(dueAt - time, MAX_SLEEP));
    this.#timerDueAt = time + delay;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(this.#tickAfterReplies, Math.max(Math.ceil(delay), 1));
  }

  /** Puts an alarm in the heap, above or below the given index, where the heap is in order. */
  #sift(alarm: Alarm, from: number): void {
    const heap = this.#heap;
    const { dueAt } = alarm;
    let index = from;
    const fillFrom = (other: number): void => {
      (heap[index] = heap[other]!).place = index;
      index = other;
    };
    while (index > 0 && heap[(index - 1) >> 1]!.dueAt > dueAt) fillFrom((index - 1) >> 1);
    for (let child = 2 * index + 1; child < heap.length; child = 2 * index + 1) {
      if (child + 1 < heap.length && heap[child + 1]!.dueAt < heap[child]!.dueAt) child++;
      if (heap[child]!.dueAt >= dueAt) break;
      fillFrom(child);
    }
    (heap[index] = alarm).place = index;
  }
}
