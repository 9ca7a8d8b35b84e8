// Takes frames from the camera.

import { grab } from "./frames.js";
import { byId, number } from "./page.js";

/** Yields frames until `signal` aborts, which also turns the camera off. `sampling()` may change meanwhile. */
export async function* film(sampling, signal) {
  if (!navigator.mediaDevices) throw new Error("Browsers offer the camera only on localhost or over HTTPS.");
  const stream = await navigator.mediaDevices.getUserMedia({ video: true }).catch((cause) => {
    throw new Error(`The camera cannot be used: ${cause.message}`, { cause });
  });
  const viewfinder = byId("viewfinder");
  const turnOff = () => {
    for (const track of stream.getTracks()) track.stop();
    if (viewfinder.srcObject === stream) viewfinder.hidden = true;
  };
  signal.addEventListener("abort", turnOff);
  try {
    signal.throwIfAborted();
    Object.assign(viewfinder, { srcObject: stream, hidden: false });
    await viewfinder.play();
    const began = performance.now();
    while (stream.active) {
      const { fps, side } = sampling();
      yield grab(viewfinder, side, `${number((performance.now() - began) / 1000, 1)} s`);
      await new Promise((resolve) => setTimeout(resolve, 1000 / fps));
    }
  } finally {
    turnOff();
  }
}
