// The frames that questions are about. Changes take turns, and each is built whole before it replaces anything.

import { film } from "./camera.js";
import { abortable, Observable } from "./events.js";
import { sizeInWords } from "./frames.js";
import { openFile } from "./media.js";
import { excessOf, sharesOf } from "./sampling.js";

const samplingOf = ({ values: { fps, maxFrames, side }, limits }) => String([fps, maxFrames, side, limits.pixelBytes]);

export class Clip extends Observable {
  /** One `{medium, duration, frames, warnings}` for each medium. It stays the same object while its frames do. */
  sources = [];
  /**
   * What went wrong with the user's latest action, as `{text, error, file}`. The next action clears them,
   * except for files that wait for the server.
   */
  refusals = [];
  /** The name of the file that is being read. */
  reading = null;

  #settings;
  #queue = Promise.resolve();
  #pending = 0;
  #work = new AbortController();
  #camera = null; // While it is on: `{controller, latest}`.

  constructor(settings) {
    super();
    this.#settings = settings;
    let sampling = samplingOf(settings);
    settings.onChange(() => {
      if (sampling !== samplingOf(settings)) this.add([]);
      sampling = samplingOf(settings);
    });
  }

  get frames() {
    return this.sources.flatMap(({ frames }) => frames);
  }

  get settled() {
    return this.#pending === 0;
  }

  get filming() {
    return this.#camera !== null;
  }

  /** The camera's newest frame, while it is on. */
  get liveFrame() {
    return this.#camera?.latest;
  }

  /** Why the frames cannot be sent, if they cannot. */
  get excess() {
    return excessOf(this.frames, this.#settings);
  }

  /** What is worth knowing about the frames that are there. */
  get warnings() {
    return sharesOf(this.media, this.#settings).flatMap(({ medium, note }, index) =>
      [...this.sources[index].warnings, ...(note ? [note] : [])].map((text) => `${medium.name}: ${text}`),
    );
  }

  get media() {
    return this.sources.map(({ medium }) => medium);
  }

  /** A file that cannot be read is left out alone. Files that are too many are left out together. */
  add(files) {
    this.#moveOn();
    this.#change(async (signal) => {
      const media = this.media;
      const { maxFrames } = this.#settings.values;
      for (const file of files) {
        try {
          const medium = await this.#read(file.name, openFile(file, this.#settings.limits, signal), signal);
          media.push({ ...medium, file });
        } catch (error) {
          signal.throwIfAborted();
          this.#refuse(`${file.name} was left out.`, error, file);
          continue;
        }
        if (media.length > maxFrames) {
          const reason = `“Max frames” is ${maxFrames}, which leaves no room. Raise it, or add fewer.`;
          this.#refuse("Nothing was added.", new Error(reason));
          return this.media;
        }
      }
      return media;
    });
  }

  remove(medium) {
    if (medium.latest) this.stopFilming();
    this.#moveOn();
    this.#change(() => this.media.filter((other) => (medium.latest ? !other.latest : other !== medium)));
  }

  clear() {
    this.stopFilming();
    this.cancel();
    this.dismiss();
    this.#change(() => []);
  }

  /** Drops the changes that are under way. */
  cancel() {
    this.#work.abort();
    this.#work = new AbortController();
  }

  dismiss() {
    this.refusals = [];
    this.changed();
  }

  /** Does again what failed for want of the server. */
  retry() {
    const failed = this.refusals.filter(({ error }) => error.disconnected);
    if (!failed.length) return;
    this.dismiss();
    this.add(failed.flatMap(({ file }) => file ?? []));
  }

  /** What it films replaces what it filmed before, from its first frame on. */
  async startFilming() {
    const camera = (this.#camera = { controller: new AbortController() });
    const { signal } = camera.controller;
    this.#moveOn();
    try {
      for await (const medium of film(this.#settings, signal)) {
        camera.latest = medium.latest;
        await this.#change(() => [...this.media.filter(({ latest }) => !latest), medium]);
      }
    } catch (error) {
      if (signal.aborted) return;
      this.#refuse("The camera cannot be used.", error);
      this.stopFilming();
    }
  }

  stopFilming() {
    this.#camera?.controller.abort();
    this.#camera = null;
    this.changed();
  }

  /** Resolves once the frames stand still, with the camera off. Rejects if they are not what the user expects. */
  async freeze(signal) {
    const known = this.refusals;
    await this.until(() => !this.filming || this.liveFrame, signal);
    this.stopFilming();
    await this.until(() => this.settled, signal);
    if (this.refusals.some((refusal) => !known.includes(refusal))) throw new Error("Some frames were left out.");
    if (this.excess) throw new Error("The frames were over a limit.");
  }

  /** Queues a change. `mediaAfter(signal)` gives the media that there should be. */
  #change(mediaAfter) {
    const { signal } = this.#work;
    this.#pending++;
    this.#queue = this.#queue.then(async () => {
      try {
        const sources = await this.#sample(await mediaAfter(signal), signal);
        if (!signal.aborted) this.sources = sources;
      } catch (error) {
        if (!signal.aborted) reportError(error);
      }
      this.#pending--;
      this.reading = null;
      this.changed();
    });
    return this.#queue;
  }

  async #sample(media, signal) {
    const sources = [];
    for (const { medium, count, size } of sharesOf(media, this.#settings)) {
      const old = this.sources.find((source) => source.medium === medium);
      const plan = `${count} of ${sizeInWords(size)}`;
      if (old?.plan === plan) {
        sources.push(old);
        continue;
      }
      try {
        const taking = medium.take(count, this.#settings.values.side, signal);
        const taken = await (medium.latest ? taking : this.#read(medium.name, taking, signal));
        sources.push({ medium, duration: medium.duration, plan, ...taken });
      } catch (error) {
        signal.throwIfAborted();
        if (!old) {
          this.#refuse(`${medium.name} was left out.`, error, medium.file);
          return this.#sample(media.toSpliced(media.indexOf(medium), 1), signal);
        }
        this.#refuse(`${medium.name} keeps its earlier frames.`, error);
        sources.push(old);
      }
    }
    return sources;
  }

  #read(name, work, signal) {
    this.reading = name;
    this.changed();
    return abortable(work, signal);
  }

  #moveOn() {
    this.refusals = this.refusals.filter(({ error, file }) => error.disconnected && file);
    this.changed();
  }

  #refuse(outcome, error, file) {
    this.refusals = [...this.refusals, { text: `${outcome} ${error.message}`, error, file }];
  }
}
