// The meter of prompt tokens. The server counts them, so it is exact and knows every limit.

import { countTokens } from "./api.js";
import { byId, number } from "./page.js";

const PAUSE_MS = 400; // A count uploads the frames, so it waits for a pause in the typing.

let timer, counting;

export function hideCost() {
  cancelCount();
  say("");
}

export function showCost(makeRequest, limit) {
  cancelCount();
  const { signal } = (counting = new AbortController());
  timer = setTimeout(async () => {
    try {
      const tokens = await countTokens(makeRequest(), signal);
      Object.assign(byId("cost-meter"), { max: limit, value: tokens });
      say(`${number(tokens)} of ${number(limit)} tokens`);
    } catch (error) {
      if (!signal.aborted) say(error.message, { refused: true });
    }
  }, PAUSE_MS);
}

function cancelCount() {
  clearTimeout(timer);
  counting?.abort();
}

function say(text, { refused = false } = {}) {
  byId("cost").textContent = text;
  byId("cost").classList.toggle("error", refused);
  byId("cost-meter").hidden = refused || !text;
}
