// How many frames each medium gives, so that together they fit the settings and the server's limits.

import { bytesOf, fitted, sizeInWords } from "./frames.js";
import { count, mebibytes } from "./page.js";

const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

/**
 * One `{medium, count, size, note}` for each medium. A picture is one frame, and the videos share equally
 * what the pictures leave. `note` explains a count that the limit on bytes has lowered.
 */
export function sharesOf(media, { values: { fps, maxFrames, side }, limits: { pixelBytes } }) {
  const pictures = media.filter(({ duration }) => duration === null);
  const videos = media.length - pictures.length;
  const frames = Math.floor((maxFrames - pictures.length) / videos);
  const bytes = (pixelBytes - sum(pictures.map(({ size }) => bytesOf(fitted(size, side))))) / videos;
  return media.map((medium) => {
    const size = fitted(medium.size, side);
    if (medium.duration === null) return { medium, size, count: 1 };
    const wanted = Math.max(1, Math.min(Math.round(medium.duration * fps), frames, medium.length ?? Infinity));
    const room = Math.max(1, Math.floor(bytes / bytesOf(size)));
    if (wanted <= room) return { medium, size, count: wanted };
    const note =
      `${wanted} frames of ${sizeInWords(size)} are ${mebibytes(wanted * bytesOf(size))}, and a request holds ` +
      `${mebibytes(pixelBytes)}, so it gives ${room}. Lower “Longest side” for more.`;
    return { medium, size, count: room, note };
  });
}

/** Why these frames cannot be sent, if they cannot. */
export function excessOf(frames, { values: { maxFrames }, limits: { pixelBytes } }) {
  if (frames.length > maxFrames) {
    return `There are ${count(frames.length, "frame")}, and “Max frames” is ${maxFrames}. Raise it, or remove some.`;
  }
  const bytes = sum(frames.map(({ canvas }) => bytesOf(canvas)));
  if (bytes <= pixelBytes) return null;
  const sizes = `The frames are ${mebibytes(bytes)}, and a request holds ${mebibytes(pixelBytes)}.`;
  return `${sizes} Lower “Longest side”, or remove some.`;
}
