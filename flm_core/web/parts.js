// Frames as the parts of a message: raw for a model that takes that, and otherwise as PNG.

import { sizeInWords } from "./frames.js";

export const takesRaw = (model) => model.capabilities.includes("raw_frames");

/** `duration` is null for a picture. A video goes as a video, with the times of its frames. */
export function partOf({ frames, duration }, model, sliced) {
  const timing = duration === null ? null : { times: frames.map(({ time }) => rounded(time)), duration };
  const sizes = new Set(frames.map(({ canvas }) => sizeInWords(canvas)));
  if (takesRaw(model) && sizes.size === 1) return rawPart(frames, sliced, timing);
  const [urls, detail] = [frames.map(pngOf), sliced ? "high" : "low"];
  if (timing) return { type: "video_url", video_url: { detail, ...timing, url: urls } };
  return { type: "image_url", image_url: { detail, url: urls[0] } };
}

const rounded = (time) => Math.round(time * 1000) / 1000;

function rawPart(frames, sliced, timing) {
  const { width, height } = frames[0].canvas;
  const image_raw = {
    pixel_format: "RGB8",
    layout: "THWC",
    dtype: "uint8",
    shape: [frames.length, height, width, 3],
    max_slice_nums: sliced ? 9 : 1,
    ...(timing && { video: true, ...timing }),
    data: new Blob(frames.map(rgbOf)), // Whole pixels never need padding, so their base64 can be joined.
  };
  return { type: "image_raw", image_raw };
}

/** Encoding is slow and every token count needs it, so a frame is encoded once. */
function encodedOnce(encode) {
  const blobs = new WeakMap();
  return ({ canvas }) => {
    if (!blobs.has(canvas)) blobs.set(canvas, new Blob([encode(canvas)]));
    return blobs.get(canvas);
  };
}

const pngOf = encodedOnce((canvas) => canvas.toDataURL());

const rgbOf = encodedOnce((canvas) => {
  const rgba = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  const rgb = new Uint8Array((rgba.length / 4) * 3);
  for (let from = 0, to = 0; from < rgba.length; from += 4) {
    rgb[to++] = rgba[from];
    rgb[to++] = rgba[from + 1];
    rgb[to++] = rgba[from + 2];
  }
  return rgb.toBase64();
});
