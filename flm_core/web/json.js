// JSON whose long strings are Blobs. Pixels so stay out of the tab's own memory, which is far smaller.

const MARK = crypto.getRandomValues(new Uint32Array(4)).join("-");

/** Pieces of text, and between them each Blob in `value`. A Blob must hold nothing that needs escaping. */
export function jsonPieces(value, indent) {
  const blobs = [];
  const text = JSON.stringify(value, (_, each) => (each instanceof Blob && blobs.push(each) ? MARK : each), indent);
  return text.split(MARK).flatMap((piece, index) => (index ? [blobs[index - 1], piece] : [piece]));
}
