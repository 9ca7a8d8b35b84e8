// Probability over time. To the keyboard and to a screen reader it is a slider along the samples.

import { byId, percent, seconds, setText } from "./page.js";

const SHORTEST_SPAN = 10; // Seconds. A live plot starts with room to grow.
const MAX_DOTS = 150;

export class Plot {
  #view = byId("plot");
  #samples = [];
  #selected = null;
  #x = () => 0; // From a sample to its share of the width.

  /** `select(sample)` is called when the user picks one. */
  constructor(select) {
    this.#view.onpointerdown = this.#view.onpointermove = ({ buttons, clientX }) => {
      if (buttons === 1) select(this.#nearest(clientX));
    };
    this.#view.onkeydown = (event) => {
      const index = this.#samples.indexOf(this.#selected);
      const [before, after, last] = [index - 1, index + 1, this.#samples.length - 1];
      const moves = { ArrowLeft: before, ArrowDown: before, ArrowRight: after, ArrowUp: after, Home: 0, End: last };
      if (!(event.key in moves)) return;
      event.preventDefault();
      select(this.#samples[moves[event.key]] ?? this.#selected);
    };
  }

  show({ samples, live, span }, { selected, rises, threshold }) {
    const start = live ? samples[0].at : 0;
    const length = live ? Math.max(SHORTEST_SPAN, samples.at(-1).at - start) : span;
    [this.#samples, this.#selected, this.#x] = [samples, selected, ({ at }) => (at - start) / length];

    const place = (sample) => `${100 * this.#x(sample)},${100 * (1 - sample.probability)}`;
    const dots = (some) => some.map((sample) => `M${place(sample)}h0`).join("");
    const paths = {
      threshold: `M0,${100 * (1 - threshold)}H100`,
      cursor: `M${100 * this.#x(selected)},0V100`,
      curve: `M${samples.map(place).join("L")}`,
      dots: samples.length > MAX_DOTS ? "" : dots(samples),
      rises: dots(rises),
    };
    for (const [name, path] of Object.entries(paths)) this.#view.querySelector(`.${name}`).setAttribute("d", path);
    [...byId("plot-times").children].forEach((tick, index, ticks) => {
      setText(tick, seconds(start + (length * index) / (ticks.length - 1)));
    });
    Object.assign(this.#view, {
      ariaValueMax: samples.length,
      ariaValueNow: samples.indexOf(selected) + 1,
      ariaValueText: describe(selected),
    });
  }

  #nearest(clientX) {
    const { left, width } = this.#view.getBoundingClientRect();
    const distance = (sample) => Math.abs(this.#x(sample) - (clientX - left) / width);
    return this.#samples.reduce((best, sample) => (distance(sample) < distance(best) ? sample : best));
  }
}

export const describe = ({ label, probability }) => `${label}: ${percent(probability)} yes`;
