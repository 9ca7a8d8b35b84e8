// How many frames each medium gives, so that together they fit the settings and the server's limits.

import { bytesOf, fitted, sizeInWords } from "./frames.js";
import { count, mebibytes } from "./page.js";

const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

/**
 * One `{medium, count, size, note}` for each medium. A picture is one frame. The videos share the rest equally,
 * and a short one passes on what it cannot use. `note` explains a count that the limit on bytes has lowered.
 */
export function sharesOf(media, { values: { fps, maxFrames, side }, limits: { pixelBytes } }) {
  const shares = media.map((medium) => ({ medium, size: fitted(medium.size, side), count: 1 }));
  const pictures = shares.filter(({ medium }) => medium.duration === null);
  const atRate = ({ medium }) => Math.min(Math.round(medium.duration * fps), medium.length ?? Infinity);
  // The camera keeps its whole share, or each new frame would have the videos read again.
  const claim = (share) => (share.medium.latest ? maxFrames : atRate(share));
  const videos = shares.filter((share) => !pictures.includes(share)).sort((a, b) => claim(a) - claim(b));

  let frames = maxFrames - pictures.length;
  let bytes = pixelBytes - sum(pictures.map(({ size }) => bytesOf(size)));
  videos.forEach((share, index) => {
    const portion = (whole) => Math.max(1, Math.floor(whole / (videos.length - index)));
    const room = portion(bytes / bytesOf(share.size));
    const wanted = Math.max(1, Math.min(atRate(share), portion(frames)));
    share.count = Math.min(wanted, room);
    if (wanted > room) share.note = noteOn(share, wanted, pixelBytes);
    const taken = Math.max(1, Math.min(claim(share), portion(frames), room));
    frames -= taken;
    bytes -= taken * bytesOf(share.size);
  });
  return shares;
}

const noteOn = ({ size, count }, wanted, pixelBytes) =>
  `${wanted} frames of ${sizeInWords(size)} are ${mebibytes(wanted * bytesOf(size))}, and a request holds ` +
  `${mebibytes(pixelBytes)}, so it gives ${count}. Lower “Longest side” for more.`;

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
