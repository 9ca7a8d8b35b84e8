// The server's routes. Addresses are relative, so the page also works under a proxy's prefix.

export const CHAT = new URL("v1/chat/completions", document.baseURI).href;

// Keeps this page's requests on one replica. (`randomUUID` exists only on HTTPS and localhost.)
const session = crypto.getRandomValues(new Uint32Array(4)).join("-");

export const apiKey = {
  get: () => sessionStorage.getItem("key"),
  set: (key) => sessionStorage.setItem("key", key.trim()),
};

async function send(url, body, signal) {
  const headers = { "Content-Type": "application/json", "X-Session-ID": session };
  if (apiKey.get()) headers.Authorization = `Bearer ${encodeHeader(apiKey.get())}`;
  try {
    return await fetch(url, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  } catch (error) {
    throw signal?.aborted ? error : new Error("The server cannot be reached.");
  }
}

// A header holds bytes, and the server compares UTF-8.
const encodeHeader = (text) => String.fromCharCode(...new TextEncoder().encode(text));

async function call(url, body, signal) {
  const response = await send(url, body, signal);
  if (response.ok) return response;
  const reply = await response.json().catch(() => null); // A proxy's errors are not JSON.
  const message = reply?.error?.message ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export const health = async () => (await send("health")).json(); // A 503 has the same body.

export const models = async () => (await (await call("v1/models")).json()).data;

export async function countTokens(request, signal) {
  return (await (await call(`${CHAT}/input_tokens`, request, signal)).json()).input_tokens;
}

/** Yields the chunks of the answer. Aborting hangs up, which stops the server's work. */
export async function* streamAnswer(request, signal) {
  const response = await call(CHAT, { ...request, stream: true, return_progress: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const lines = (unfinished + piece.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection closed before the answer ended.");
}
