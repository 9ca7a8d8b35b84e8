// The Watch mode's controls and results: the plot, the chosen frame, and the frames where the answer turned.

import { byId, count, element, setChildren, setText } from "./page.js";
import { describe, Plot } from "./plot.js";
import { risesOf } from "./watch.js";

export function showWatch(watch, connection, settings) {
  let picked = null; // Until the user picks a sample of this run, the newest is shown.
  let asked = null;
  const select = (sample) => {
    picked = sample;
    render();
  };
  const plot = new Plot(select);
  const buttons = new WeakMap();

  function buttonFor(sample) {
    if (!buttons.has(sample)) {
      const picture = element("img", { src: sample.picture, alt: "" });
      const figure = element("figure", {}, picture, element("figcaption", {}, sample.label));
      const ariaLabel = `Show ${sample.label}`;
      buttons.set(sample, element("button", { type: "button", ariaLabel, onclick: () => select(sample) }, figure));
    }
    return buttons.get(sample);
  }

  function showRun(run) {
    const { threshold } = settings.values;
    const selected = run.samples.includes(picked) ? picked : run.samples.at(-1);
    const rises = risesOf(run.samples, threshold);
    plot.show(run, { selected, rises, threshold });
    setText(byId("watched-question"), run.question);
    setText(byId("watched-model"), [run.model.id, run.model.description].filter(Boolean).join(" · "));
    if (byId("picked").src !== selected.picture) byId("picked").src = selected.picture;
    setText(byId("picked-caption"), describe(selected));
    const verdict = rises.length ? `Turned true ${count(rises.length, "time")}` : "Not true in any frame";
    setText(byId("rises-heading"), verdict);
    setChildren(byId("rises"), rises.map(buttonFor));
    byId("newest").hidden = !watch.busy || selected !== picked;
  }

  function render() {
    const { run, busy, failure } = watch;
    const { model, models } = connection;
    setText(byId("start-watch"), busy ? "Stop" : "Watch");
    byId("start-watch").classList.toggle("primary", !busy);
    byId("start-watch").disabled = !busy && !(model && canWatch(model));
    setText(byId("watch-state"), stateOf(watch));
    byId("watch-state").ariaLive = watch.waiting === "model" ? "off" : "polite"; // Not at every frame.
    const failed = failure && failure.chosen === connection.chosen ? failure.message : "";
    setText(byId("watch-error"), model && !canWatch(model) ? inability(model, models) : failed);
    byId("watched").hidden = !run;
    byId("watch-welcome").hidden = Boolean(run);
    if (run) showRun(run);
  }

  /** A new question takes the place of one that is being watched. */
  async function start() {
    const question = byId("predicate").value.trim();
    if (!question) return byId("predicate").focus();
    if (watch.busy && question === asked) return;
    asked = question;
    watch.stop();
    await watch.until(() => !watch.busy);
    if (!byId("start-watch").disabled) watch.start(question);
    byId("work").scrollIntoView({ block: "end" });
  }

  for (const state of [watch, connection, settings]) state.onChange(render);
  byId("start-watch").onclick = () => (watch.busy ? watch.stop() : start());
  byId("predicate").onkeydown = ({ key, isComposing }) => {
    if (key === "Enter" && !isComposing) start();
  };
  byId("newest").onclick = () => {
    byId("plot").focus();
    select(null);
  };
  render();
}

const canWatch = ({ capabilities }) => capabilities.includes("scoring") && capabilities.includes("vision");

function inability(model, models) {
  const able = models.filter(canWatch).map(({ id }) => id);
  return `${model.id} gives no probabilities about pictures. Models that do: ${able.join(", ") || "none"}.`;
}

function stateOf({ waiting, run, current }) {
  if (waiting === "frames") return "Waiting for frames: add a video, or use the camera.";
  if (waiting === "server") return "Waiting for the server…";
  if (waiting && !current) return "Waiting for the model…";
  if (!run) return "";
  const { live, samples, total } = run;
  const answered = live ? count(samples.length, "frame") : `${samples.length} of ${count(total, "frame")}`;
  return waiting ? `Watching${live ? " live" : ""}: ${answered}` : `Watched ${answered}`;
}
