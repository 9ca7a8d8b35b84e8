// Shows the conversation's turns.

import { byId, count, element, number, seconds, setChildren, setText } from "./page.js";

const NOTABLE_WAIT = 1; // Seconds.
const ENDINGS = { length: "Cut at the token limit", cancel: "Cancelled", stopped: "Stopped" };

/** The page follows a growing answer unless the reader has scrolled up. `askAgain(turn)` is for a failed one. */
export function showTurns(conversation, connection, askAgain) {
  const log = byId("turns");
  const views = new WeakMap();
  let following = true;
  let bottom = 0;
  const follow = () => {
    if (following) log.scrollTop = log.scrollHeight;
    bottom = log.scrollHeight - log.clientHeight;
  };
  const render = () => {
    following = log.scrollTop > Math.min(bottom, log.scrollHeight - log.clientHeight) - 40;
    for (const turn of conversation.turns) {
      if (!views.has(turn)) {
        views.set(turn, newView(turn, askAgain));
        following = true;
      }
      update(views.get(turn), turn, conversation, connection);
    }
    setChildren(log, conversation.turns.map((turn) => views.get(turn)));
    follow();
  };
  conversation.onChange(render);
  connection.onChange(render);
  new ResizeObserver(follow).observe(log);
}

function newView(turn, askAgain) {
  const view = byId("turn").content.firstElementChild.cloneNode(true);
  view.querySelector(".question").textContent = turn.question;
  view.querySelector(".again").onclick = () => askAgain(turn);
  return view;
}

function update(view, turn, conversation, connection) {
  const part = (selector) => view.querySelector(selector);
  const { answer, progress, ending, error } = turn;
  view.ariaBusy = String(!ending); // A screen reader waits for the whole answer.
  view.classList.toggle("forgotten", turn.forgotten);

  const shown = part(".answer").textContent.length;
  if (shown < answer.length) part(".answer").append(answer.slice(shown));
  part("progress").hidden = Boolean(answer || ending);
  if (progress) Object.assign(part("progress"), { max: progress.total, value: progress.processed });

  const facts = [...factsOf(turn)];
  if (part(".facts").textContent !== facts.map(({ textContent }) => textContent).join("")) {
    part(".facts").replaceChildren(...facts);
  }
  const latest = turn === conversation.turns.at(-1);
  setText(part(".error"), isRefusal(error) && latest ? error.message : "");
  part(".again").hidden = !error || conversation.busy || (Boolean(answer) && !latest);
  part(".again").disabled = !connection.online;
}

/**
 * The server's own reason is an alert, until the user moves on. A fault of the connection or the frames is only
 * recorded here: the header or the filmstrip tells of it for as long as it lasts.
 */
const isRefusal = (error) => Boolean(error?.status) && !error.disconnected;

const fact = (textContent, className = "") => element("li", { textContent, className });

function* factsOf(turn) {
  const { model, answer, progress, usage, ending, error, firstToken } = turn;
  if (model) yield fact(model, "model");
  if (turn.blind) yield fact("Asked without frames");
  if (turn.forgotten) yield fact("Forgotten, since frames were removed");
  if (!ending && !answer) {
    if (progress) yield fact(`Reading the prompt: ${number(progress.processed)} of ${count(progress.total, "token")}`);
    else yield fact(`Waiting for the ${model ? "model" : "frames"}: ${seconds(Math.floor(turn.age))}`);
  }
  if (ending in ENDINGS) yield fact(ENDINGS[ending]);
  if (error) yield fact(`${answer ? "Broken off" : "Not answered"}.${isRefusal(error) ? "" : ` ${error.message}`}`);
  if (!usage) return;

  const { cached_tokens: cached, views_cached: views } = usage.prompt_tokens_details;
  const prompt = count(usage.prompt_tokens, "prompt token");
  yield cached ? fact(`${number(cached)} of ${prompt} from the cache`, "saved") : fact(prompt);
  if (views) yield fact(`${count(views, "view")} already encoded`);
  if (firstToken !== null) {
    const wait = firstToken - usage.prefill_duration_ttft;
    const waiting = wait < NOTABLE_WAIT ? "" : `, of which ${seconds(wait)} waiting`;
    yield fact(`First token in ${seconds(firstToken, 2)}${waiting}`);
  }
  if (usage.decoding_speed_tps) yield fact(`${number(usage.decoding_speed_tps, 1)} tokens/s`);
}
