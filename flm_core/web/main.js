// Makes the page's state, and the views that are drawn from it.

import { Clip } from "./clip.js";
import { showComposer } from "./composer.js";
import { Connection } from "./connection.js";
import { Conversation } from "./conversation.js";
import { showClip } from "./filmstrip.js";
import { showConnection } from "./header.js";
import { byId } from "./page.js";
import { Settings } from "./settings.js";
import { Watch } from "./watch.js";
import { showWatch } from "./watcher.js";

const connection = new Connection();
const settings = new Settings();
const clip = new Clip(settings);
const conversation = new Conversation(connection, clip, settings);
const watch = new Watch(connection, clip, settings);

let wasOnline = false;
connection.onChange(() => {
  if (connection.online && !wasOnline) clip.retry();
  wasOnline = connection.online;
  if (connection.health) settings.limitTo(connection.health.limits);
});

const mode = () => byId("modes").elements.mode.value;
byId("modes").onchange = () => {
  for (const part of document.querySelectorAll("[data-mode]")) part.hidden = part.dataset.mode !== mode();
};

document.onkeydown = ({ key }) => {
  if (key === "Escape" && !byId("export").open) (mode() === "ask" ? conversation : watch).stop();
};

// A click changes what is under the pointer, as Ask becomes Stop. So a double click counts as one.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail > 1 && event.target.closest("button")) event.stopPropagation();
  },
  { capture: true },
);

window.onbeforeunload = (event) => {
  if (conversation.turns.length || watch.run) event.preventDefault();
};

showConnection(connection);
showClip(clip, connection);
showComposer(conversation, connection, clip, settings);
showWatch(watch, connection, settings);
