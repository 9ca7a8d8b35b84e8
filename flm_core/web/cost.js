// The meter of prompt tokens. The server counts them, so it is exact and knows every limit.

import { countTokens } from "./api.js";
import { sleep } from "./events.js";
import { byId, number, setText } from "./page.js";

const PAUSE_MS = 400; // A count uploads the frames, so changes that come close together share one.

export class CostMeter {
  #inputs = [];
  #due = null; // The count that is to be made next.
  #counting = null; // The AbortController of the counts under way.

  /** Counts `makeRequest()` if any of `inputs` has changed. A stream of changes never holds a count up. */
  show(inputs, makeRequest, limit) {
    if (inputs.length === this.#inputs.length && inputs.every((input, i) => input === this.#inputs[i])) return;
    this.#inputs = inputs;
    this.#due = { makeRequest, limit };
    if (!this.#counting) this.#count();
  }

  hide() {
    this.#counting?.abort();
    [this.#inputs, this.#due, this.#counting] = [[], null, null];
    say("");
  }

  async #count() {
    const { signal } = (this.#counting = new AbortController());
    while (this.#due) {
      try {
        await sleep(PAUSE_MS, signal);
        const { makeRequest, limit } = this.#due;
        this.#due = null;
        const tokens = await countTokens(makeRequest(), signal);
        Object.assign(byId("cost-meter"), { max: limit, value: tokens });
        say(`${number(tokens)} of ${number(limit)} tokens`);
      } catch (error) {
        if (signal.aborted) return;
        const passing = error.disconnected || error.status === 503;
        if (passing) this.#inputs = []; // So the next `show` counts again.
        say(passing ? "" : error.message, { refused: true });
      }
    }
    this.#counting = null;
  }
}

function say(text, { refused = false } = {}) {
  setText(byId("cost"), text);
  byId("cost").classList.toggle("error", refused && text !== "");
  byId("cost-meter").hidden = refused || !text;
}
