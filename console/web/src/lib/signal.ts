import { useLayoutEffect, useState } from "preact/hooks";

/** A value outside any component, which components can follow. */
export class Signal<T> {
  private readonly followers = new Set<(value: T) => void>();

  constructor(public value: T) {}

  set(value: T) {
    this.value = value;
    for (const follower of [...this.followers]) follower(value);
  }

  follow(follower: (value: T) => void) {
    this.followers.add(follower);
    return () => void this.followers.delete(follower);
  }
}

export function useSignal<T>(signal: Signal<T>): T {
  const [, redraw] = useState(signal.value);
  useLayoutEffect(() => {
    redraw(signal.value);
    return signal.follow(redraw);
  }, [signal]);
  return signal.value;
}

/** A signal that this browser keeps, and shares between its tabs. */
export function stored<T>(key: string, initial: T): Signal<T> {
  const read = () => JSON.parse(localStorage.getItem(key) ?? JSON.stringify(initial)) as T;
  const signal = new Signal(read());
  signal.follow((value) => localStorage.setItem(key, JSON.stringify(value)));
  addEventListener("storage", (event) => {
    if (event.key === key) signal.set(read());
  });
  return signal;
}
