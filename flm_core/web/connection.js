// The state of the server, watched for as long as the page is open, and the choice of model.

import * as api from "./api.js";
import { Observable } from "./events.js";

const POLL_MS = 1500;
const PATIENCE_MS = 15_000;

export class Connection extends Observable {
  /** "connecting", "online", "locked" (it wants a key) or "down". */
  state = "connecting";
  /** The latest reply of /health, and the rows of /v1/models. Both outlast an outage. */
  health = null;
  models = [];
  /** The name of the model that the user chose, if any. */
  chosen = sessionStorage.getItem("model");

  #listed = null; // What `models` was last fetched for.
  #checking = null; // The AbortController of the check under way.
  #timer;

  constructor() {
    super();
    api.keyEvents.addEventListener("refused", () => {
      this.state = "locked";
      this.changed();
    });
    document.addEventListener("visibilitychange", () => this.#check());
    this.#check();
  }

  get online() {
    return this.state === "online";
  }

  /** The chosen model if it is offered, or else the server's first. */
  get model() {
    return this.models.find(({ id }) => id === this.chosen) ?? this.models[0];
  }

  choose(name) {
    this.chosen = name;
    sessionStorage.setItem("model", name);
    this.changed();
  }

  useKey(key) {
    api.apiKey.set(key);
    this.state = "connecting";
    this.#listed = null;
    this.changed();
    this.#check();
  }

  async #check() {
    clearTimeout(this.#timer);
    this.#checking?.abort();
    const { signal } = (this.#checking = new AbortController());
    try {
      await this.#look(AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]));
    } catch (error) {
      if (signal.aborted) return;
      if (error.status !== 401) [this.state, this.#listed] = ["down", null];
    }
    if (!document.hidden) this.#timer = setTimeout(() => this.#check(), POLL_MS);
    this.changed();
  }

  /** The server logs each request for the models, so they are fetched only when they may have changed. */
  async #look(signal) {
    this.health = await api.health(signal);
    const { started, models } = this.health;
    const listing = JSON.stringify([started, Object.entries(models).map(([name, { state }]) => [name, state])]);
    if (listing === this.#listed) return;
    this.#listed = listing;
    try {
      this.models = await api.models(signal);
    } catch (error) {
      if (error.status !== 401) this.#listed = null;
      throw error;
    }
    this.state = "online";
  }
}
