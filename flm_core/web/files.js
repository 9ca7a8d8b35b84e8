// Reads frames from video and picture files, with the browser's own decoders.

import { grab } from "./frames.js";
import { element, number } from "./page.js";

/** Yields at most `most` frames, in the order of the files. Videos share the room that pictures leave. */
export async function* framesOf(files, { fps, most, side }) {
  if (files.length > most) {
    throw new Error(`These are ${files.length} files, and “Max frames” is ${most}. Raise it, or choose fewer.`);
  }
  const videos = files.filter(isVideo).length;
  const share = Math.floor((most - files.length) / videos) + 1;
  for (const file of files) {
    try {
      if (isVideo(file)) yield* sample(file, fps, share, side);
      else yield grab(await createImageBitmap(file), side, file.name);
    } catch (cause) {
      const advice = "Try JPEG, PNG, MP4 or WebM; the command “flm ask” reads many more.";
      throw new Error(`This browser cannot decode ${file.name}. ${advice}`, { cause });
    }
  }
}

const isVideo = (file) => file.type.startsWith("video/");

/** Takes the middle of each of several equal stretches, so a long video is covered from end to end. */
async function* sample(file, fps, most, side) {
  const video = element("video", { muted: true, preload: "auto", src: URL.createObjectURL(file) });
  const seek = (time) => {
    video.currentTime = time;
    return next(video, "seeked");
  };
  try {
    await next(video, "loadeddata");
    if (!video.videoWidth) throw new Error("Only its sound can be played.");
    if (video.duration === Infinity) await seek(1e9); // Recorders leave the length out of the header.
    const frames = Math.min(most, Math.max(1, Math.round(video.duration * fps)));
    for (let index = 0; index < frames; index++) {
      const time = ((index + 0.5) * video.duration) / frames;
      await seek(time);
      yield grab(video, side, `${number(time, 1)} s`);
    }
  } finally {
    URL.revokeObjectURL(video.src);
  }
}

function next(video, event) {
  return new Promise((resolve, reject) => {
    video.addEventListener(event, resolve, { once: true });
    video.onerror = () => reject(video.error);
  });
}
