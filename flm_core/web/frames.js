// A frame is `{canvas, label}`. This makes them, and turns them into the parts of a message.

import { element } from "./page.js";

/** Draws a bitmap or a video's current picture, on white, and no larger than `side`. */
export function grab(picture, side, label) {
  const [width, height] = [picture.videoWidth ?? picture.width, picture.videoHeight ?? picture.height];
  const scale = Math.min(1, side / Math.max(width, height));
  const scaled = (length) => Math.max(1, Math.round(length * scale));
  const canvas = element("canvas", { width: scaled(width), height: scaled(height) });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  Object.assign(context, { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(picture, 0, 0, canvas.width, canvas.height);
  return { canvas, label };
}

export const sizeOf = ({ canvas }) => `${canvas.width}×${canvas.height}`;

/** One `image_raw` part for each run of frames of one size, or else one PNG for each frame. */
export function partsOf(frames, { raw, sliced }) {
  if (!raw) return frames.map((frame) => picturePart(frame, sliced));
  const runs = [];
  for (const frame of frames) {
    if (runs.length && sizeOf(runs.at(-1)[0]) === sizeOf(frame)) runs.at(-1).push(frame);
    else runs.push([frame]);
  }
  return runs.map((run) => rawPart(run, sliced));
}

function picturePart({ canvas }, sliced) {
  return { type: "image_url", image_url: { url: canvas.toDataURL(), detail: sliced ? "high" : "low" } };
}

function rawPart(frames, sliced) {
  const { width, height } = frames[0].canvas;
  const image_raw = {
    pixel_format: "RGB8",
    layout: "THWC",
    dtype: "uint8",
    shape: [frames.length, height, width, 3],
    max_slice_nums: sliced ? 9 : 1,
    data: frames.map((frame) => rgbOf(frame).toBase64()).join(""), // Whole pixels never need padding.
  };
  return { type: "image_raw", image_raw };
}

function rgbOf({ canvas }) {
  const rgba = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  const rgb = new Uint8Array((rgba.length / 4) * 3);
  for (let from = 0, to = 0; from < rgba.length; from += 4) {
    rgb[to++] = rgba[from];
    rgb[to++] = rgba[from + 1];
    rgb[to++] = rgba[from + 2];
  }
  return rgb;
}
