// The Ask mode's controls: the box where questions are typed, and what can be done with one.

import { CostMeter } from "./cost.js";
import { byId, setText } from "./page.js";
import { copyAsCurl, copyAsPython } from "./snippets.js";
import { showTurns } from "./transcript.js";

export function showComposer(conversation, connection, clip, settings) {
  const box = byId("question");
  const meter = new CostMeter();
  const request = () => conversation.request(box.value.trim());

  function render() {
    const { model, online } = connection;
    const { busy, history } = conversation;
    setText(byId("ask"), busy ? "Stop" : "Ask");
    byId("ask").classList.toggle("primary", !busy);
    byId("ask").disabled = !model && !busy;
    const sendable = model && !clip.excess;
    byId("as-python").disabled = byId("as-curl").disabled = !sendable;
    if (!sendable || !online || busy || byId("chat").hidden) return meter.hide();
    const inputs = [model, settings.values.sliced, box.value.trim(), ...history, ...clip.sources];
    meter.show(inputs, request, model.max_model_len);
  }

  async function ask(question) {
    box.focus({ preventScroll: true });
    const asking = conversation.ask(question);
    byId("work").scrollIntoView({ block: "end" });
    const turn = await asking;
    if (turn.ending === "stopped" && !turn.answer && !box.value) {
      box.value = question;
      conversation.remove(turn);
    }
  }

  function submit() {
    const question = box.value.trim();
    if (!question || !connection.model || conversation.busy) return box.focus();
    box.value = "";
    ask(question);
  }

  const copyWith = (copy) => async () => {
    await clip.until(() => clip.settled);
    if (!clip.excess) copy(request());
  };

  showTurns(conversation, connection, (turn) => {
    conversation.remove(turn);
    ask(turn.question);
  });
  for (const state of [conversation, connection, clip]) state.onChange(render);
  byId("modes").addEventListener("change", render);
  box.oninput = render;
  box.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    submit();
  };
  byId("ask").onclick = () => (conversation.busy ? conversation.stop() : submit());
  byId("restart").onclick = () => conversation.clear();
  byId("as-python").onclick = copyWith(copyAsPython);
  byId("as-curl").onclick = copyWith(copyAsCurl);
  render();
}
