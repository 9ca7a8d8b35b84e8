// Shows the clip, and takes the user's changes to it: files that are chosen, dropped or pasted, and the camera.

import { sizeInWords } from "./frames.js";
import { byId, count, element, setChildren, setLines, setText } from "./page.js";
import { takesRaw } from "./parts.js";

export function showClip(clip, connection) {
  takeFiles((files) => clip.add(files));
  byId("camera").onclick = () => (clip.filming ? clip.stopFilming() : clip.startFilming());
  for (const [id, action] of Object.entries({ clear: clip.clear, cancel: clip.cancel, dismiss: clip.dismiss })) {
    byId(id).onclick = () => {
      action.call(clip);
      byId("choose").focus({ preventScroll: true }); // The button is about to go.
    };
  }

  const items = new Map();
  const render = () => {
    // The camera's medium is new with each frame. Its item is not, so that its button can be pressed.
    const keys = clip.sources.map(({ medium }) => (medium.latest ? "camera" : medium));
    for (const key of items.keys()) if (!keys.includes(key)) items.delete(key);
    keys.forEach((key, index) => {
      if (!items.has(key)) items.set(key, new Item(clip));
      items.get(key).show(clip.sources[index]);
    });
    const strip = byId("filmstrip");
    const grew = keys.length > strip.children.length;
    setChildren(strip, keys.map((key) => items.get(key).view));
    if (clip.filming) strip.scrollLeft = strip.scrollWidth;
    else if (grew) strip.scrollLeft = strip.lastChild.offsetLeft;
    showState(clip, connection.model);
  };
  clip.onChange(render);
  connection.onChange(render);
}

function takeFiles(add) {
  const picker = byId("files");
  byId("choose").onclick = () => picker.click();
  picker.onchange = () => {
    add([...picker.files]);
    picker.value = ""; // Or choosing the same file again would do nothing.
  };
  const receive = (event, { files, types }) => {
    document.body.classList.remove("dragging");
    if (!files.length) return;
    // Cells of a spreadsheet are pasted as a picture and as text, and the text belongs in the question.
    if (event.type === "drop" || !types.includes("text/html")) event.preventDefault();
    add([...files]);
  };
  document.ondrop = (event) => receive(event, event.dataTransfer);
  document.onpaste = (event) => receive(event, event.clipboardData);
  document.ondragleave = () => document.body.classList.remove("dragging");
  document.ondragover = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.add("dragging");
  };
}

function showState(clip, model) {
  const { frames, reading, filming, refusals, excess } = clip;
  const sizes = new Set(frames.map(({ canvas }) => sizeInWords(canvas)));
  const size = sizes.size > 1 ? "several sizes" : [...sizes][0];
  const held = frames.length ? `${count(frames.length, "frame")} of ${size}` : "None yet";
  setText(byId("clip-summary"), held + (reading ? `, reading ${reading}…` : filming ? ", filming…" : ""));
  byId("clip-summary").ariaLive = filming ? "off" : "polite";
  setText(byId("clip-format"), model && frames.length ? `Sent as ${takesRaw(model) ? "raw RGB" : "PNG"}` : "");
  setText(byId("camera"), filming ? "Stop camera" : "Use camera");
  const reasons = new Set(refusals.map(({ text }) => text));
  setLines(byId("clip-errors"), [...reasons, ...(excess && !reading ? [excess] : [])]);
  setLines(byId("clip-warnings"), clip.warnings);
  byId("cancel").hidden = !reading;
  byId("clear").hidden = !frames.length;
  byId("dismiss").hidden = !refusals.length;
}

/** One picture or video in the strip. */
class Item {
  #source = null;
  #figures = element("div");
  #remove = element("button", { type: "button", className: "remove" }, "×");
  view = element("li", {}, this.#remove, this.#figures);

  constructor(clip) {
    this.#remove.onclick = () => {
      clip.remove(this.#source.medium);
      byId("filmstrip").focus({ preventScroll: true });
    };
  }

  show(source) {
    if (source === this.#source) return;
    this.#source = source;
    this.#remove.ariaLabel = this.#remove.title = `Remove ${source.medium.name}`;
    const figureOf = ({ canvas, label }) => element("figure", {}, canvas, element("figcaption", {}, label));
    this.#figures.replaceChildren(...source.frames.map(figureOf));
  }
}
