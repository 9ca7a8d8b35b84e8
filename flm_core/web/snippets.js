// A request as a program that runs as it is, pixels included. The API key stays out of it.

import { CHAT } from "./api.js";
import { jsonPieces } from "./json.js";
import { byId, number } from "./page.js";

// A string in JSON has no line break, so these patterns cannot match inside the user's text.
const numbersInOneLine = (json) => json.replace(/\[\n[-+\d\s,.e]*\]/g, (list) => `[${JSON.parse(list).join(", ")}]`);
const asPython = (json) => json.replace(/^( *"\w+": )true/gm, "$1True");

function piecesOf(request, translate = (json) => json) {
  return jsonPieces(request, 4).map((piece) => (piece instanceof Blob ? piece : translate(numbersInOneLine(piece))));
}

const KEY_NOTE = "# If the server has an --api-key, put it in the variable FLM_API_KEY.";

const python = (request) => [
  `${KEY_NOTE}
import json
import os
from urllib.error import HTTPError
from urllib.request import Request, urlopen

request = `,
  ...piecesOf(request, asPython),
  `
url = ${JSON.stringify(CHAT)}
key = os.environ.get("FLM_API_KEY", "")
headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}".encode()}
try:
    with urlopen(Request(url, json.dumps(request).encode(), headers)) as response:
        print(json.load(response)["choices"][0]["message"]["content"])
except HTTPError as error:
    hint = " Set FLM_API_KEY." if error.code == 401 else ""
    raise SystemExit(error.read().decode().strip() + hint)
`,
];

// The shell expands nothing in a quoted here-document, and no limit on arguments applies to it.
const curl = (request) => [
  `${KEY_NOTE}
curl -sS '${CHAT.replaceAll("'", "%27")}' \\
    -H 'Content-Type: application/json' \\
    -H "Authorization: Bearer $FLM_API_KEY" \\
    --data-binary @- <<'JSON'
`,
  ...piecesOf(request),
  "\nJSON\n",
];

export const copyAsPython = (request) => copy(python(request), "ask.py");

export const copyAsCurl = (request) => copy(curl(request), "ask.sh");

const MAX_CLIPBOARD_BYTES = 32e6;

async function copy(pieces, filename) {
  const file = new Blob(pieces, { type: "text/plain" });
  const link = byId("export-save");
  URL.revokeObjectURL(link.href);
  Object.assign(link, { href: URL.createObjectURL(file), download: filename, textContent: `Save ${filename}` });
  byId("export-code").textContent = pieces.map((piece) => (piece instanceof Blob ? "…" : piece)).join("");
  byId("export-note").textContent = await toClipboard(file);
  byId("export").showModal();
}

/** Resolves to how it went. */
async function toClipboard(file) {
  const size = `${number(Math.ceil(file.size / 1000))} kB`;
  if (file.size > MAX_CLIPBOARD_BYTES) return `At ${size}, it is too long for the clipboard. Save the file instead.`;
  try {
    await navigator.clipboard.writeText(await file.text());
    return `Copied in full (${size}). Pixels are left out below.`;
  } catch {
    return "The browser keeps this page from the clipboard. Save the file instead.";
  }
}
