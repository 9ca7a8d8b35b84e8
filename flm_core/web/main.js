// Joins the connection, the clip and the conversation, through the box where questions are typed.

import { Clip } from "./clip.js";
import { Connection } from "./connection.js";
import { Conversation } from "./conversation.js";
import { hideCost, showCost } from "./cost.js";
import { byId } from "./page.js";
import { copyAsCurl, copyAsPython } from "./snippets.js";

const connection = new Connection();
const clip = new Clip();
const conversation = new Conversation();
const box = byId("question");
let discussedFrames = clip.frames;

function request() {
  const { id, capabilities } = connection.model;
  const { temperature, tokens } = byId("answering").elements;
  return {
    model: id,
    temperature: Number(temperature.value),
    max_tokens: Number(tokens.value),
    messages: conversation.messages(clip.parts(capabilities.includes("raw_frames")), box.value.trim()),
  };
}

function refresh() {
  const { model } = connection;
  const ready = model && clip.ready;
  if (document.activeElement === byId("stop") && !conversation.busy) box.focus();
  byId("stop").hidden = !conversation.busy;
  byId("ask").hidden = conversation.busy;
  for (const id of ["ask", "as-python", "as-curl"]) byId(id).disabled = !ready;
  byId("clip-format").textContent = model?.capabilities.includes("raw_frames") ? "Sent as raw RGB" : "Sent as PNG";
  byId("clip-format").hidden = !model || !clip.frames.length;
  if (ready && !conversation.busy) showCost(request, model.max_model_len);
  else hideCost();
}

async function ask() {
  const question = box.value.trim();
  if (!question || byId("ask").disabled || conversation.busy || !byId("answering").reportValidity()) return;
  clip.stopFilming();
  const asking = conversation.ask(question, request());
  box.value = byId("ask-error").textContent = "";
  box.focus();
  refresh();
  const { answered, error } = await asking;
  if (!answered) box.value ||= question;
  if (error) byId("ask-error").textContent = error.message;
  if (error?.status === 401) connection.askForKey();
  refresh();
}

connection.addEventListener("change", refresh);
clip.addEventListener("change", () => {
  if (clip.frames !== discussedFrames) conversation.forget();
  discussedFrames = clip.frames;
  refresh();
});

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  ask();
};
box.oninput = byId("answering").onchange = refresh;
box.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  ask();
};
document.onkeydown = (event) => {
  if (event.key === "Escape" && !byId("export").open) conversation.stop();
};
byId("stop").onclick = () => conversation.stop();
byId("restart").onclick = () => {
  conversation.clear();
  refresh();
};
byId("as-python").onclick = () => copyAsPython(request());
byId("as-curl").onclick = () => copyAsCurl(request());
refresh();
