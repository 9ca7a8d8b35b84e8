// What has been said about the current frames.

import { streamAnswer } from "./api.js";
import { byId } from "./page.js";
import { Turn } from "./turn.js";

export class Conversation {
  #turns = [];
  #asking = null; // The AbortController of the answer under way.

  get busy() {
    return this.#asking !== null;
  }

  /**
   * The frames lead the first message, so every later request begins as the last one did and hits the cache.
   * With no new question, these are the messages of the last one.
   */
  messages(frameParts, question) {
    const turns = question || !this.#turns.length ? [...this.#turns, { question }] : this.#turns;
    const messages = turns.flatMap((turn, index) => [
      { role: "user", content: [...(index ? [] : frameParts), { type: "text", text: turn.question }] },
      { role: "assistant", content: turn.answer },
    ]);
    return messages.slice(0, -1);
  }

  /** Resolves to `{answered, error}`. A turn that ends before its first word leaves no trace. */
  async ask(question, request) {
    const { signal } = (this.#asking = new AbortController());
    const turn = new Turn(question);
    this.#turns.push(turn);
    try {
      for await (const chunk of streamAnswer(request, signal)) turn.take(chunk);
      return { answered: true };
    } catch (error) {
      turn.breakOff(signal.aborted ? "Stopped" : "Broken off");
      if (!turn.answer) {
        turn.remove();
        this.#turns = this.#turns.filter((other) => other !== turn);
      }
      return { answered: turn.answer !== "", error: signal.aborted ? null : error };
    } finally {
      this.#asking = null;
    }
  }

  stop() {
    this.#asking?.abort();
  }

  forget() {
    for (const turn of this.#turns.splice(0)) turn.forget();
  }

  clear() {
    this.stop();
    this.#turns = [];
    byId("turns").replaceChildren();
  }
}
