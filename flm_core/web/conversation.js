// What has been said, and about which frames.

import { streamAnswer } from "./api.js";
import { Observable } from "./events.js";
import { partOf } from "./parts.js";

const now = () => performance.now() / 1000;

/** One question, and as much of its answer as has come. */
class Turn {
  answer = "";
  /** The media that this question was the first to be shown. Null until it is sent. */
  media = null;
  /** Whether it was sent with no frames at all. */
  blind = false;
  model = null;
  /** The stream's latest `prompt_progress`, and its `usage`. */
  progress = null;
  usage = null;
  /** A `finish_reason`, "stopped" or "failed"; with the last, `error` says why. */
  ending = null;
  error = null;
  /** Seconds from the question to the first word. */
  firstToken = null;
  /** It stays on the page, but is no longer sent. */
  forgotten = false;

  #asked = now();

  constructor(question) {
    this.question = question;
  }

  get age() {
    return now() - this.#asked;
  }

  take({ choices: [choice], prompt_progress: progress, usage }) {
    this.progress = progress ?? this.progress;
    if (choice.delta.content) {
      this.firstToken ??= this.age;
      this.answer += choice.delta.content;
    }
    if (usage) [this.usage, this.ending] = [usage, choice.finish_reason];
  }
}

export class Conversation extends Observable {
  turns = [];

  #connection;
  #clip;
  #settings;
  #asking = null; // The AbortController of the answer under way.

  constructor(connection, clip, settings) {
    super();
    [this.#connection, this.#clip, this.#settings] = [connection, clip, settings];
    clip.onChange(() => this.#forgetIfFramesWent());
  }

  get busy() {
    return this.#asking !== null;
  }

  /** The turns that the model is reminded of. */
  get history() {
    return this.turns.filter(({ answer, forgotten }) => answer && !forgotten);
  }

  /**
   * New frames go with the next question, so each request begins as the last one did and hits the cache.
   * A video that has been sampled anew stays with its question.
   * With nothing new to say or show, this is the last question's request.
   */
  request(question) {
    const { model } = this.#connection;
    const { temperature, maxTokens, sliced } = this.#settings.values;
    if (this.turns.at(-1)?.answer === "") question ||= this.turns.at(-1).question;
    const [turns, media] = [this.history, this.#unseen()];
    if (question || media.length || !turns.length) turns.push({ question, media });
    const partsOf = (shown) =>
      this.#clip.sources.filter(({ medium }) => shown.includes(medium)).map((source) => partOf(source, model, sliced));
    const messages = turns.flatMap(({ media, question: text, answer }) => [
      { role: "user", content: [...partsOf(media), { type: "text", text }] },
      { role: "assistant", content: answer },
    ]);
    return { model: model.id, temperature, max_tokens: maxTokens, messages: messages.slice(0, -1) };
  }

  /** Resolves to the turn, once it has ended. */
  async ask(question) {
    const { signal } = (this.#asking = new AbortController());
    const turn = new Turn(question);
    const clock = setInterval(() => this.changed(), 1000); // For the turn's age.
    this.turns.push(turn);
    this.changed();
    try {
      await this.#clip.freeze(signal);
      const request = this.request(question);
      Object.assign(turn, { media: this.#unseen(), blind: !this.#clip.media.length, model: request.model });
      this.changed();
      for await (const chunk of streamAnswer(request, signal)) {
        turn.take(chunk);
        this.changed();
      }
    } catch (error) {
      Object.assign(turn, signal.aborted ? { ending: "stopped" } : { ending: "failed", error });
    }
    clearInterval(clock);
    this.#asking = null;
    this.changed();
    return turn;
  }

  stop() {
    this.#asking?.abort();
  }

  remove(turn) {
    this.turns = this.turns.filter((other) => other !== turn);
    this.changed();
  }

  clear() {
    this.stop();
    this.turns = [];
    this.changed();
  }

  #unseen() {
    const seen = this.history.flatMap(({ media }) => media);
    return this.#clip.media.filter((medium) => !seen.includes(medium));
  }

  #forgetIfFramesWent() {
    const told = this.turns.filter((turn) => turn.media && !turn.forgotten && (turn.answer || !turn.ending));
    if (told.flatMap(({ media }) => media).every((medium) => this.#clip.media.includes(medium))) return;
    for (const turn of told) turn.forgotten = true;
    this.changed();
  }
}
