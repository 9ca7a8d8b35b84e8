// One question and its answer, on the page.

import { byId, count, element, number } from "./page.js";

export class Turn {
  answer = "";
  #view = byId("turn").content.firstElementChild.cloneNode(true);

  constructor(question) {
    this.question = question;
    this.#part(".question").textContent = question;
    this.#view.ariaBusy = "true"; // A screen reader waits for the whole answer.
    this.#setFacts([fact("Waiting for the model…")]);
    byId("turns").append(this.#view);
    this.#view.scrollIntoView({ block: "nearest" });
  }

  /** Shows a chunk of the stream. The page follows along unless the reader has scrolled up. */
  take({ choices: [choice], prompt_progress: progress, usage }) {
    const log = byId("turns");
    const following = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    if (progress) {
      Object.assign(this.#part("progress"), { max: progress.total, value: progress.processed });
      this.#setFacts([fact(`Reading the prompt: ${number(progress.processed)} of ${count(progress.total, "token")}`)]);
    }
    if (choice.delta.content) {
      this.answer += choice.delta.content;
      this.#part(".answer").append(choice.delta.content);
      this.#part("progress").hidden = true;
      this.#setFacts([]);
    }
    if (usage) this.#end(factsOf(usage, choice.finish_reason));
    if (following) log.scrollTop = log.scrollHeight;
  }

  breakOff(why) {
    this.#end([fact(why)]);
  }

  /** Stays on the page, but is no longer sent. */
  forget() {
    this.#view.classList.add("forgotten");
  }

  remove() {
    this.#view.remove();
  }

  #end(facts) {
    this.#part("progress").hidden = true;
    this.#view.ariaBusy = "false";
    this.#setFacts(facts);
  }

  #setFacts(facts) {
    this.#part(".facts").replaceChildren(...facts);
  }

  #part(selector) {
    return this.#view.querySelector(selector);
  }
}

const fact = (textContent, className = "") => element("li", { textContent, className });

function* factsOf(usage, ending) {
  if (ending === "length") yield fact("Cut at the token limit");
  if (ending === "cancel") yield fact("Cancelled");
  const { cached_tokens: cached, views_cached: views } = usage.prompt_tokens_details;
  const prompt = count(usage.prompt_tokens, "prompt token");
  yield cached ? fact(`${number(cached)} of ${prompt} from the cache`, "saved") : fact(prompt);
  if (views) yield fact(`${count(views, "view")} already encoded`);
  yield fact(`First token in ${number(usage.prefill_duration_ttft, 2)} s`);
  if (usage.decoding_speed_tps) yield fact(`${number(usage.decoding_speed_tps, 1)} tokens/s`);
}
