// A request as a program that runs as it is, pixels included. The API key stays out of it.

import { apiKey, CHAT } from "./api.js";
import { byId, number } from "./page.js";

const json = (request) => JSON.stringify(request, null, 4).replace(/"shape": \[[^\]]*\]/g, inOneLine);
const inOneLine = (shape) => shape.replace(/(?<=\[)\s+|\s+(?=\])/g, "").replace(/\s+/g, " ");

// JSON with no true, false or null in it is also Python.
const python = (request, keyed) => `${keyed ? "import os\n\n" : ""}import requests

request = ${json(request)}
response = requests.post(
    ${JSON.stringify(CHAT)},${keyed ? `\n    headers={"Authorization": b"Bearer " + os.environ["FLM_API_KEY"].encode()},` : ""}
    json=request,
)
if not response.ok:
    raise SystemExit(response.text)
print(response.json()["choices"][0]["message"]["content"])
`;

// The shell expands nothing in a quoted here-document, and no limit on arguments applies to it.
const curl = (request, keyed) => `curl -sS '${CHAT.replaceAll("'", "%27")}' \\
    -H 'Content-Type: application/json' \\${keyed ? `\n    -H "Authorization: Bearer $FLM_API_KEY" \\` : ""}
    --data-binary @- <<'JSON'
${json(request)}
JSON
`;

export const copyAsPython = (request) => copy(python(request, apiKey.get()), "ask.py");

export const copyAsCurl = (request) => copy(curl(request, apiKey.get()), "ask.sh");

async function copy(code, filename) {
  const file = new Blob([code], { type: "text/plain" });
  const link = byId("export-save");
  URL.revokeObjectURL(link.href);
  Object.assign(link, { href: URL.createObjectURL(file), download: filename, textContent: `Save ${filename}` });
  byId("export-code").textContent = code.replace(/^( *"(?:data|url)": ".{48}).+"/gm, '$1…"');
  let note = `Copied in full (${number(Math.ceil(file.size / 1000))} kB). Pixels are shortened below.`;
  try {
    await navigator.clipboard.writeText(code);
  } catch {
    note = "The browser keeps this page from the clipboard. Save the file instead.";
  }
  byId("export-note").textContent = note;
  byId("export").showModal();
}
