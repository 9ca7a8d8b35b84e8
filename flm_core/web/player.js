// Reads a video file with the browser's own decoders.

import { next, sleep } from "./events.js";
import { draw, frameAt, middles, sizeOf } from "./frames.js";
import { element, seconds } from "./page.js";

const PATIENCE_MS = 20_000;
const [LOOKS, LOOK_MS] = [50, 10]; // A picture that outlasts these is taken to be held.
const SLACK = 0.5; // Seconds by which a whole file's pictures may end before its stated length.

/** The file plays, but shows nothing. It may also be a video in a codec that the browser lacks. */
export class SoundOnly extends Error {}

/** Resolves to a medium. It has warnings if its pictures end before the time that it states. */
export function openVideo(file, signal) {
  return playing(file, signal, async (video, show) => {
    const unstated = video.duration === Infinity; // Recorders leave the length out of the header.
    const { end } = await show(Math.min(video.duration, 1e9));
    const stated = unstated ? end : video.duration; // The browser corrects a length that is too short.
    const duration = stated - end <= SLACK ? stated : end;
    if (!(duration > 0)) throw new Error("The video has no length.");
    const whole = duration === stated;
    const warnings = whole ? [] : [`It may be cut short: its pictures end at ${seconds(end)} of ${seconds(stated)}.`];
    const take = (count, side, signal) =>
      playing(file, signal, async (video, show) => {
        const frames = [];
        for (const time of middles(duration, count)) {
          await show(time);
          frames.push(frameAt(time, draw(video, side)));
        }
        return { frames, warnings };
      });
    return { name: file.name, size: sizeOf(video), duration, warnings, take };
  });
}

/** Calls `use(video, show)`. `show(time)` seeks forwards, and resolves to the span of the picture on show. */
async function playing(file, outer, use) {
  const video = element("video", { muted: true, preload: "auto", src: URL.createObjectURL(file) });
  const failure = new AbortController();
  const signal = AbortSignal.any([outer, failure.signal]);
  const inTime = () => AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]);
  video.onerror = () => failure.abort(new Error("The browser cannot decode the video."));
  video.onloadedmetadata = () => video.videoWidth || failure.abort(new SoundOnly());

  // "seeked" can come while the previous picture is still on show, and Chromium often skips
  // `requestVideoFrameCallback` after a seek. So this reads the time of the picture itself.
  async function show(time) {
    const before = spanOnShow(video);
    video.currentTime = time;
    await next(video, "seeked", inTime());
    for (let looks = LOOKS; ; looks--) {
      const span = spanOnShow(video);
      if (span.start !== before.start || time < span.end || !looks) return span;
      await sleep(LOOK_MS, signal);
    }
  }

  try {
    const opening = inTime();
    await next(video, "loadeddata", opening);
    while (!spanOnShow(video)) await sleep(LOOK_MS, opening);
    return await use(video, show);
  } finally {
    URL.revokeObjectURL(video.src);
    video.removeAttribute("src");
    video.load(); // Frees the decoder, of which a page may have only so many.
  }
}

/** `{start, end}` in seconds, or null before the first picture is presented. */
function spanOnShow(video) {
  try {
    const frame = new VideoFrame(video);
    const span = { start: frame.timestamp / 1e6, end: (frame.timestamp + (frame.duration ?? 0)) / 1e6 };
    frame.close();
    return span;
  } catch (error) {
    if (error.name === "InvalidStateError") return null;
    throw error;
  }
}
