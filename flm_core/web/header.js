// Shows the connection: the choice of model, what the server is doing, and the form for the API key.

import { apiKey } from "./api.js";
import { byId, percent, setLines, setText } from "./page.js";

export function showConnection(connection) {
  byId("model").onchange = () => connection.choose(byId("model").value);
  byId("key-form").onsubmit = (event) => {
    event.preventDefault();
    connection.useKey(byId("key").value);
  };
  connection.onChange(() => {
    showModels(connection);
    showKeyForm(connection);
    showProgress(connection.health?.progress, connection.state);
    setLines(byId("server-state"), [...newsOf(connection)]);
    byId("server-state").classList.toggle("error", connection.state === "down");
  });
}

function showModels({ models, model }) {
  const select = byId("model");
  const names = models.map(({ id }) => id);
  if (String(names) !== String([...select.options].map(({ value }) => value))) {
    select.replaceChildren(...names.map((name) => new Option(name)));
  }
  if (model && select.value !== model.id) select.value = model.id;
  select.hidden = !model;
  setText(byId("model-description"), model?.description ?? "");
}

function showKeyForm({ state }) {
  const form = byId("key-form");
  if (state === "locked" && form.hidden) {
    form.hidden = false;
    if (!document.activeElement.matches("input, textarea")) byId("key").focus(); // Never mid-sentence.
  } else if (state === "online" && !form.hidden) {
    if (form.contains(document.activeElement)) byId("choose").focus();
    form.hidden = true;
    form.reset();
  }
}

function showProgress(progress, state) {
  byId("preparing").hidden = !progress || state === "down";
  if (!progress) return;
  const { task, done, total } = progress;
  setText(byId("preparing-task"), total ? `${task}: ${percent(done / total)}` : task);
  if (total) byId("preparing-bar").value = done / total;
  else byId("preparing-bar").removeAttribute("value");
}

function* newsOf({ state, health, model, chosen }) {
  if (state === "connecting") yield "Connecting…";
  if (state === "down") yield "The server cannot be reached. Your work is kept, and the page keeps trying.";
  if (state === "locked") yield apiKey.get() ? "That API key is wrong." : "This server needs an API key.";
  if (state !== "online") return;

  const meanwhile = model && model.id !== health.model ? " Meanwhile, the other models answer." : "";
  if (health.status === "loading") yield `Preparing ${health.model}…${meanwhile}`;
  if (health.status === "unavailable") yield `${remedyFor(health)}${meanwhile}`;
  if (model && chosen && chosen !== model.id) yield `${chosen} is not on offer, so ${model.id} answers.`;
}

function remedyFor({ model: served, models }) {
  const absent = Object.keys(models).filter((name) => models[name].state === "not installed");
  if (!absent.includes(served)) return `${served ?? "The default model"} did not load; the server's log says why.`;
  const others = absent.filter((name) => name !== served).join(" or ");
  const remedy = `Run “flm pull ${served}” to try again${others && `, or pull ${others}`}.`;
  return `${served} could not be installed; the server's log says why. ${remedy}`;
}
