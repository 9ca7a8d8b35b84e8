// State that announces its changes, and waiting that can be called off.

export class Observable extends EventTarget {
  onChange(listener) {
    this.addEventListener("change", () => listener());
  }

  changed() {
    this.dispatchEvent(new Event("change"));
  }

  async until(condition, signal = new AbortController().signal) {
    while (!condition()) await next(this, "change", signal);
    signal.throwIfAborted();
  }
}

export const next = (target, type, signal) =>
  abortable(new Promise((resolve) => target.addEventListener(type, resolve, { once: true, signal })), signal);

export const sleep = (ms, signal) => abortable(new Promise((resolve) => setTimeout(resolve, ms)), signal);

/** Settles as `promise` does, or rejects as soon as `signal` aborts. */
export function abortable(promise, signal) {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    promise.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}
