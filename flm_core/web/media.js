// Opens files: in the browser if it can, and otherwise on the server.
//
// A medium is something to take frames from: `{name, size, duration, take}`. A picture's `duration` is null.
// `take(count, side, signal)` resolves to `{frames, warnings}`, with at most `count` frames.

import { preview } from "./api.js";
import { draw, frameAt, sizeOf } from "./frames.js";
import { mebibytes } from "./page.js";
import { openVideo, SoundOnly } from "./player.js";

const LONGEST_SIDE = 1920; // The most that the settings offer.

/** Resolves to a medium, or rejects with the reason in words for people. */
export async function openFile(file, { fileBytes }, signal) {
  if (!file.size) throw new Error("It is empty.");
  const byServer = (signal) => openOnServer(file, fileBytes, signal);
  let medium;
  try {
    medium = /^(video|audio)\//.test(file.type) ? await openVideo(file, signal) : await openPicture(file.name, file);
  } catch (error) {
    signal.throwIfAborted();
    return byServer(signal).catch((refusal) => {
      throw error instanceof SoundOnly && /no video track|cannot be decoded/.test(refusal.cause?.message)
        ? new Error("It has sound, and no picture.")
        : refusal;
    });
  }
  // Only the server can tell a file that is cut short from one whose last picture is held.
  if (medium.warnings?.length) return byServer(signal).catch(() => medium);
  const take = (count, side, signal) =>
    medium.take(count, side, signal).catch(async () => (await byServer(signal)).take(count, side, signal));
  return { ...medium, take };
}

async function openPicture(name, blob) {
  const take = async (_, side) => {
    const canvas = await withBitmap(blob, (bitmap) => draw(bitmap, side));
    return { frames: [{ canvas, label: name }], warnings: [] };
  };
  return { name, size: await withBitmap(blob, sizeOf), duration: null, take };
}

async function withBitmap(blob, use) {
  const bitmap = await createImageBitmap(blob);
  try {
    return use(bitmap);
  } finally {
    bitmap.close();
  }
}

async function openOnServer(file, fileBytes, signal) {
  if (file.size > fileBytes) {
    throw new Error(`This browser cannot read it, and the server takes files of up to ${mebibytes(fileBytes)}.`);
  }
  const read = async (count, side, signal) => {
    // An upload that fails for this reason would pass for a lost connection.
    await file.slice(0, 1).arrayBuffer().catch(() => {
      throw new Error("It cannot be opened: it may be a folder, or have been moved or changed.");
    });
    return preview(file, { max_frames: count, longest_side: side }, signal).catch((error) => {
      throw error.status === 400 ? new Error(inPlainWords(error.message, file), { cause: error }) : error;
    });
  };
  const { duration, frames } = await read(1, LONGEST_SIDE, signal);
  if (duration === null) return openPicture(file.name, jpegOf(frames[0]));

  const take = async (count, side, signal) => {
    const { frames, warnings } = await read(count, side, signal);
    const drawn = frames.map((frame) => withBitmap(jpegOf(frame), (bitmap) => frameAt(frame.time, draw(bitmap, side))));
    return { frames: await Promise.all(drawn), warnings };
  };
  return { name: file.name, size: await withBitmap(jpegOf(frames[0]), sizeOf), duration, take };
}

const jpegOf = ({ jpeg }) => new Blob([Uint8Array.fromBase64(jpeg)]);

function inPlainWords(refusal, { type }) {
  if (!/can(not)? be decoded|has no frames/.test(refusal)) return `The server says: ${refusal.replace(/^file: /, "")}.`;
  if (/^(image|video)\//.test(type)) return "It is cut short or damaged, or in a format that cannot be read.";
  return "It is neither a picture nor a video.";
}
