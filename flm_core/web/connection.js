// The state of the server, the API key and the choice of model.

import * as api from "./api.js";
import { byId } from "./page.js";

const RETRY_MS = 2000;

/** Dispatches "change" when `model` does. */
export class Connection extends EventTarget {
  #models = [];

  constructor() {
    super();
    byId("model").onchange = () => this.dispatchEvent(new Event("change"));
    byId("key-form").onsubmit = (event) => {
      event.preventDefault();
      api.apiKey.set(byId("key").value);
      this.#connect();
    };
    this.#connect();
  }

  /** Its row of /v1/models, if there is one yet. */
  get model() {
    return this.#models[byId("model").selectedIndex];
  }

  askForKey() {
    byId("server-state").textContent = api.apiKey.get() ? "That API key is wrong." : "This server needs an API key.";
    byId("key-form").hidden = false;
    byId("key").focus();
  }

  async #connect() {
    const state = byId("server-state");
    try {
      const { status, model, limits } = await api.health();
      if (status === "loading") throw new Error(`Preparing ${model}…`);
      this.#models = await api.models();
      byId("sampling").elements.most.max = limits.max_raw_frames;
      this.#offerModels();
      state.textContent = status === "ok" ? "" : `${model} is unavailable; the server's log says why.`;
    } catch (error) {
      if (error.status === 401) return this.askForKey();
      state.textContent = error.message;
      setTimeout(() => this.#connect(), RETRY_MS);
    }
  }

  #offerModels() {
    const options = this.#models.map(({ id, description }) => Object.assign(new Option(id), { title: description }));
    byId("model").replaceChildren(...options);
    byId("model").hidden = !options.length;
    if (!byId("key-form").hidden) byId("choose").focus();
    byId("key-form").hidden = true;
    this.dispatchEvent(new Event("change"));
  }
}
