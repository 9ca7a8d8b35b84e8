// The frames that the next question is about: where they come from, and the filmstrip.

import { film } from "./camera.js";
import { framesOf } from "./files.js";
import { partsOf, sizeOf } from "./frames.js";
import { byId, count, element } from "./page.js";

/** Dispatches "change" whenever `parts` or `ready` may have changed. */
export class Clip extends EventTarget {
  #frames = [];
  #files = [];
  #sampling = readSampling();
  #parts = new Map(); // Encoding is slow, and every token count needs the result.
  #reading = null; // The AbortController of the source that is being read.
  #filming = false;

  constructor() {
    super();
    const picker = byId("files");
    byId("choose").onclick = () => picker.click();
    picker.onchange = () => {
      this.#open([...picker.files]);
      picker.value = ""; // Or choosing the same file again would do nothing.
    };
    byId("camera").onclick = () => (this.#filming ? this.stopFilming() : this.#film());
    byId("remove").onclick = () => {
      this.#open([]);
      byId("choose").focus();
    };
    byId("sampling").onchange = (event) => this.#resample(event.target);

    const receive = (event, { files }) => {
      document.body.classList.remove("dragging");
      if (!files.length) return;
      event.preventDefault();
      this.#open([...files]);
    };
    document.ondrop = (event) => receive(event, event.dataTransfer);
    document.onpaste = (event) => receive(event, event.clipboardData);
    document.ondragleave = () => document.body.classList.remove("dragging");
    document.ondragover = (event) => {
      event.preventDefault();
      document.body.classList.add("dragging");
    };
  }

  /** A new array whenever the frames are replaced. */
  get frames() {
    return this.#frames;
  }

  /** False while files are being decoded, and until the camera has given a frame. */
  get ready() {
    return !this.#reading || (this.#filming && this.#frames.length > 0);
  }

  parts(raw) {
    const { sliced } = this.#sampling;
    if (!this.#parts.has(raw)) this.#parts.set(raw, partsOf(this.#frames, { raw, sliced }));
    return this.#parts.get(raw);
  }

  stopFilming() {
    if (this.#filming) this.#finish();
  }

  #open(files) {
    this.#files = files;
    this.#read(() => framesOf(files, this.#sampling));
  }

  #film() {
    this.#files = [];
    this.#read((signal) => film(() => this.#sampling, signal), { filming: true });
  }

  #resample(input) {
    if (!input.form.reportValidity()) return;
    this.#sampling = readSampling();
    if (this.#files.length && input.name !== "sliced") this.#open(this.#files);
    else this.#show();
  }

  async #read(source, { filming = false } = {}) {
    this.#reading?.abort();
    const { signal } = (this.#reading = new AbortController());
    this.#filming = filming;
    this.#frames = [];
    byId("filmstrip").replaceChildren();
    byId("clip-error").textContent = "";
    this.#show();
    try {
      for await (const frame of source(signal)) {
        if (signal.aborted) return;
        this.#add(frame);
      }
    } catch (error) {
      if (signal.aborted) return;
      byId("clip-error").textContent = error.message;
    }
    if (!signal.aborted) this.#finish();
  }

  #add(frame) {
    const [strip, item] = [byId("filmstrip"), element("li")];
    item.append(frame.canvas, element("span", { textContent: frame.label }));
    strip.append(item);
    this.#frames.push(frame);
    while (this.#filming && this.#frames.length > this.#sampling.most) {
      this.#frames.shift();
      strip.firstChild.remove();
    }
    if (this.#filming) strip.scrollLeft = strip.scrollWidth;
    this.#show();
  }

  #finish() {
    this.#reading.abort();
    this.#reading = null;
    this.#filming = false;
    this.#show();
  }

  #show() {
    const sizes = new Set(this.#frames.map(sizeOf));
    const size = sizes.size > 1 ? "several sizes" : [...sizes][0];
    const held = this.#frames.length ? `${count(this.#frames.length, "frame")} of ${size}` : "None yet";
    const doing = this.#filming ? ", filming…" : this.#reading ? ", reading…" : "";
    byId("clip-summary").textContent = held + doing;
    byId("camera").textContent = this.#filming ? "Stop camera" : "Use camera";
    byId("remove").hidden = !this.#frames.length;
    this.#parts.clear();
    this.dispatchEvent(new Event("change"));
  }
}

function readSampling() {
  const { fps, most, side, sliced } = byId("sampling").elements;
  return { fps: Number(fps.value), most: Number(most.value), side: Number(side.value), sliced: sliced.checked };
}
