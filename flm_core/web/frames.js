// A frame is `{canvas, label, time}`, and never changes. Only the frames of a video have a time.

import { element, seconds } from "./page.js";

/** The size at which a picture is no longer than `side`. */
export function fitted({ width, height }, side) {
  const scale = Math.min(1, side / Math.max(width, height));
  const scaled = (length) => Math.max(1, Math.round(length * scale));
  return { width: scaled(width), height: scaled(height) };
}

export const sizeOf = (picture) => ({
  width: picture.videoWidth ?? picture.width,
  height: picture.videoHeight ?? picture.height,
});

export const sizeInWords = ({ width, height }) => `${width}×${height}`;

export const bytesOf = ({ width, height }) => 3 * width * height;

/** Draws a bitmap, a canvas or a video's current picture, on white, and no larger than `side`. */
export function draw(picture, side) {
  const canvas = element("canvas", fitted(sizeOf(picture), side));
  const context = canvas.getContext("2d", { willReadFrequently: true });
  Object.assign(context, { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(picture, 0, 0, canvas.width, canvas.height);
  return canvas;
}

export const frameAt = (time, canvas) => ({ canvas, time, label: seconds(time, 2) });

/** The middles of `count` equal stretches of `length`, which is how the server samples a video too. */
export const middles = (length, count) => Array.from({ length: count }, (_, i) => ((i + 0.5) * length) / count);
