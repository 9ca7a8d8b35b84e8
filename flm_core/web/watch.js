// Puts one yes-or-no question to frame after frame: those of the clip, or the camera's as they come.

import { probability } from "./api.js";
import { Observable, sleep } from "./events.js";
import { partOf } from "./parts.js";

const RETRY_MS = 1500;
const MAX_SAMPLES = 1000; // Each keeps its picture, and a camera may run for days.

export class Watch extends Observable {
  /**
   * The latest run that has given an answer: `{question, model, live, span, total, samples}`. A sample is
   * `{at, label, probability, picture}`, where `at` counts seconds along the clip, of which there are `span`.
   */
  run = null;
  /** Whether `run` is the one that was last started. */
  current = false;
  /** What it is waiting for, while it runs: "frames", "model" or "server". */
  waiting = null;
  /** Why the latest run broke off: `{message, chosen}`, with the model that the user had chosen by then. */
  failure = null;

  #connection;
  #clip;
  #settings;
  #running = null; // Its AbortController.

  constructor(connection, clip, settings) {
    super();
    [this.#connection, this.#clip, this.#settings] = [connection, clip, settings];
  }

  get busy() {
    return this.#running !== null;
  }

  async start(question) {
    const { signal } = (this.#running = new AbortController());
    const clip = this.#clip;
    [this.failure, this.current] = [null, false];
    try {
      this.#waitFor("frames");
      await clip.until(() => (clip.filming ? clip.liveFrame : clip.settled && clip.sources.length), signal);
      const { model } = this.#connection;
      const live = clip.filming;
      const { points, span } = live ? { points: livePoints(clip, signal) } : timeline(clip.sources);
      const run = { question, model, live, span, total: points.length, samples: [] };
      for await (const { at, label, frame } of points) {
        const chance = await this.#score(frame, question, model, signal);
        const sample = { at, label, probability: chance, picture: frame.canvas.toDataURL("image/jpeg", 0.8) };
        run.samples = [...run.samples, sample].slice(-MAX_SAMPLES);
        [this.run, this.current] = [run, true];
        this.changed();
      }
    } catch (error) {
      if (!signal.aborted) this.failure = { message: error.message, chosen: this.#connection.chosen };
    }
    this.#running = null;
    this.#waitFor(null);
  }

  stop() {
    this.#running?.abort();
  }

  /** An outage or a full queue only holds it up. */
  async #score(frame, question, model, signal) {
    const part = partOf({ frames: [frame], duration: null }, model, this.#settings.values.sliced);
    if (this.waiting !== "model") this.#waitFor("model");
    for (;;) {
      try {
        return await probability(model.id, [part], question, signal);
      } catch (error) {
        if (!error.disconnected && error.status !== 503) throw error;
        this.#waitFor("server");
        await sleep(RETRY_MS, signal);
      }
    }
  }

  #waitFor(what) {
    this.waiting = what;
    this.changed();
  }
}

/** The samples at which the answer turned to yes. */
export const risesOf = (samples, threshold) =>
  samples.filter(({ probability }, i) => probability >= threshold && !(samples[i - 1]?.probability >= threshold));

/** The sources end to end. A picture takes a second. */
function timeline(sources) {
  let span = 0;
  const points = sources.flatMap(({ medium, frames, duration }) => {
    const start = span;
    span += duration ?? 1;
    const prefix = duration !== null && sources.length > 1 ? `${medium.name}, ` : "";
    return frames.map((frame) => ({ frame, at: start + (frame.time ?? 0.5), label: prefix + frame.label }));
  });
  return { points, span };
}

/** Always the newest frame, so a slow model skips some and never falls behind. It ends with the filming. */
async function* livePoints(clip, signal) {
  for (let frame = clip.liveFrame, last = -1; frame?.time > last; frame = clip.liveFrame) {
    last = frame.time;
    yield { frame, at: frame.time, label: frame.label };
    await clip.until(() => clip.liveFrame !== frame, signal);
  }
}
