// The server's routes. Addresses are relative, so the page also works under a proxy's prefix.

import { jsonPieces } from "./json.js";

export const CHAT = new URL("v1/chat/completions", document.baseURI).href;

// Keeps this page's requests on one replica. (`randomUUID` exists only on HTTPS and localhost.)
const session = crypto.getRandomValues(new Uint32Array(4)).join("-");

export const apiKey = {
  get: () => sessionStorage.getItem("key"),
  set: (key) => sessionStorage.setItem("key", key.trim()),
};

/** Dispatches "refused" when the server turns the key down. */
export const keyEvents = new EventTarget();

export class ApiError extends Error {
  /** `status` is 0 if no reply of the server's own arrived. */
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }

  /** Whether the connection is at fault, rather than the request. */
  get disconnected() {
    return this.status === 0 || this.status === 401;
  }
}

/** Turns a broken connection, or a proxy's page in place of JSON, into words for people. */
const orUnreachable = (promise, signal) =>
  promise.catch(() => {
    signal.throwIfAborted();
    throw new ApiError("The server could not be reached.");
  });

function send(url, body, signal) {
  const headers = { "X-Session-ID": session };
  if (apiKey.get()) headers.Authorization = `Bearer ${encodeHeader(apiKey.get())}`;
  return orUnreachable(fetch(url, { method: body ? "POST" : "GET", headers, body, signal }), signal);
}

// A header holds bytes, and the server compares UTF-8.
const encodeHeader = (text) => String.fromCharCode(...new TextEncoder().encode(text));

const jsonBody = (value) => new Blob(jsonPieces(value), { type: "application/json" });

async function call(url, body, signal) {
  const key = apiKey.get();
  const response = await send(url, body, signal);
  const { ok, status } = response;
  if (ok) return response;
  if (status === 401) {
    if (key === apiKey.get()) keyEvents.dispatchEvent(new Event("refused"));
    throw new ApiError("The server did not accept the API key.", status);
  }
  const message = (await response.json().catch(() => null))?.error?.message;
  if (message) throw new ApiError(message, status);
  throw new ApiError(`Something in front of the server answered with status ${status}.`, status < 500 ? status : 0);
}

const callForJson = async (url, body, signal) => orUnreachable((await call(url, body, signal)).json(), signal);

export async function health(signal) {
  const reply = await orUnreachable((await send("health", null, signal)).json(), signal); // A 503 has the same body.
  if (!reply?.limits) throw new ApiError(reply?.error?.message ?? "The server could not be reached.");
  return reply;
}

export const models = async (signal) => (await callForJson("v1/models", null, signal)).data;

export const countTokens = async (request, signal) =>
  (await callForJson(`${CHAT}/input_tokens`, jsonBody(request), signal)).input_tokens;

export const preview = (file, query, signal) => callForJson(`v1/preview?${new URLSearchParams(query)}`, file, signal);

/** How likely the model finds it that the answer is yes. */
export async function probability(model, content, question, signal) {
  const request = {
    model,
    input: [{ role: "user", content }],
    questions: [{ type: "predicate", instructions: question }],
  };
  return (await callForJson("v1/decisions", jsonBody(request), signal)).answers[0].probability;
}

/** Yields the chunks of the answer. Aborting hangs up, which stops the server's work. */
export async function* streamAnswer(request, signal) {
  const response = await call(CHAT, jsonBody({ ...request, stream: true, return_progress: true }), signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece; !(piece = await orUnreachable(reader.read(), signal)).done; ) {
    const lines = (unfinished + piece.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new ApiError(chunk.error.message, chunk.error.code);
      yield chunk;
    }
  }
  throw new ApiError("The connection closed before the answer ended.");
}
