"""An RTSP camera, for Debian's own Python: `rtsp_camera.py PORT tcp|udp [PICTURE]`.

Each frame shows, as eight stripes, the tenth of a second at which it was taken, by the monotonic clock.
Or it shows what the file PICTURE holds just then: 640x360 in RGB.
"""

import sys
import time
from pathlib import Path

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtsp", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402

PICTURE = Path(sys.argv[3]) if sys.argv[3:] else None
SHAPE = "RGB,width=640,height=360" if PICTURE else "GRAY8,width=64,height=48"
PIPELINE = (
    "( appsrc name=eye is-live=true do-timestamp=true format=time "
    f"caps=video/x-raw,format={SHAPE},framerate=10/1 ! videoconvert "
    "! video/x-raw,format=I420 ! x264enc tune=zerolatency speed-preset=superfast key-int-max=10 "
    "! rtph264pay name=pay0 config-interval=1 )"
)


def stripes() -> bytes:
    number = int(time.monotonic() * 10) % 256
    return bytes(255 * (number >> 7 - x // 8 & 1) for x in range(64)) * 48


def film(_factory: GstRtspServer.RTSPMediaFactory, media: GstRtspServer.RTSPMedia) -> None:
    eye = media.get_element().get_by_name("eye")

    def take() -> bool:
        pixels = PICTURE.read_bytes() if PICTURE else stripes()
        return eye.emit("push-buffer", Gst.Buffer.new_wrapped(pixels)) is not None

    GLib.timeout_add(100, take)


if __name__ == "__main__":
    Gst.init(None)
    factory = GstRtspServer.RTSPMediaFactory()
    factory.set_launch(PIPELINE)
    factory.set_shared(bool(PICTURE))
    factory.set_protocols(getattr(GstRtsp.RTSPLowerTrans, sys.argv[2].upper()))
    factory.connect("media-configure", film)
    server = GstRtspServer.RTSPServer(address="127.0.0.1", service=sys.argv[1])
    server.get_mount_points().add_factory("/live", factory)
    server.attach()
    print("ready", flush=True)
    GLib.MainLoop().run()
