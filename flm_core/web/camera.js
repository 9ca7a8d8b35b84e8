// Films with the camera.

import { abortable, sleep } from "./events.js";
import { draw, fitted, frameAt, middles, sizeOf } from "./frames.js";
import { byId } from "./page.js";

const TICK_MS = 250; // The longest sleep, so that a new rate soon takes effect.
const REASONS = {
  NotAllowedError: "Permission was refused. Allow it in the browser's settings for this site.",
  NotFoundError: "None is connected.",
  NotReadableError: "Another program may be using it.",
};

/** After each frame, yields a medium of the latest ones. Aborting turns the camera off. */
export async function* film(settings, signal) {
  if (!navigator.mediaDevices) throw new Error("Browsers offer it only on localhost or over HTTPS.");
  const stream = await navigator.mediaDevices.getUserMedia({ video: true }).catch((cause) => {
    throw new Error(REASONS[cause.name] ?? cause.message, { cause });
  });
  const viewfinder = byId("viewfinder");
  try {
    signal.throwIfAborted();
    Object.assign(viewfinder, { srcObject: stream, hidden: false });
    await abortable(viewfinder.play(), signal);
    const began = performance.now();
    const now = () => (performance.now() - began) / 1000;
    let frames = [];
    while (stream.active) {
      const { fps, side, maxFrames } = settings.values;
      const wait = frames.length ? frames.at(-1).time + 1 / fps - now() : 0;
      if (wait > 0) {
        await sleep(Math.min(1000 * wait, TICK_MS), signal);
        continue;
      }
      frames = [...frames, frameAt(now(), draw(viewfinder, side))].slice(-maxFrames);
      yield mediumOf(frames, fps);
      await sleep(0, signal); // Lets the page respond, however high the rate.
    }
    throw new Error("It was disconnected.");
  } finally {
    for (const track of stream.getTracks()) track.stop();
    if (viewfinder.srcObject === stream) viewfinder.hidden = true;
  }
}

/** A video that starts at the first of these frames. `latest` keeps its time since filming began. */
function mediumOf(filmed, fps) {
  const [start, latest] = [filmed[0].time, filmed.at(-1)];
  const take = async (count, side) => {
    const frames = middles(filmed.length, count).map((place) => {
      const { canvas, time } = filmed[Math.floor(place)];
      return frameAt(time - start, fitted(canvas, side).width < canvas.width ? draw(canvas, side) : canvas);
    });
    return { frames, warnings: [] };
  };
  const duration = latest.time - start + 1 / fps;
  return { name: "Camera", size: sizeOf(latest.canvas), duration, length: filmed.length, latest, take };
}
