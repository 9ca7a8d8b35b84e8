// The settings. Each field stands alone: one with a bad value says so, and keeps its last good one.

import { Observable } from "./events.js";
import { byId, element, setText } from "./page.js";

export class Settings extends Observable {
  /** By the fields' names. A blank optional field is undefined. */
  values = {};
  /** How many bytes of pixels one request may hold, and of any file. The server's word replaces these. */
  limits = { pixelBytes: 128 * 2 ** 20, fileBytes: 256 * 2 ** 20 };

  #form = byId("settings");

  constructor() {
    super();
    for (const field of this.#form.elements) {
      const fault = element("p", { id: `${field.name}-fault`, className: "error", role: "alert" });
      field.closest("label").after(fault);
      field.setAttribute("aria-describedby", fault.id);
      this.#read(field);
    }
    this.#form.onchange = ({ target }) => {
      this.#read(target);
      this.changed();
    };
  }

  /** Takes the `limits` of /health. */
  limitTo({ max_raw_frames: frames, max_raw_bytes: raw, max_body_bytes: body }) {
    const { maxFrames } = this.#form.elements;
    const limits = { pixelBytes: Math.min(raw, body / 2), fileBytes: body }; // Base64 and PNG both add some.
    if (maxFrames.max === String(frames) && JSON.stringify(limits) === JSON.stringify(this.limits)) return;
    this.limits = limits;
    maxFrames.max = frames;
    if (this.values.maxFrames > frames) maxFrames.value = frames;
    this.#read(maxFrames);
    this.changed();
  }

  #read(field) {
    const { name, type, value, checked, validity } = field;
    if (validity.valid) this.values[name] = type === "checkbox" ? checked : value ? Number(value) : undefined;
    field.ariaInvalid = String(!validity.valid);
    const kept = `Still using ${this.values[name] ?? "the default"}.`;
    setText(byId(`${name}-fault`), validity.valid ? "" : `Enter ${expected(field)}. ${kept}`);
  }
}

function expected({ min, max, step }) {
  return `${step === "any" ? "a number" : "a whole number"} from ${min}${max ? ` to ${max}` : " up"}`;
}
