"""An RTSP camera, for Debian's own Python: `rtsp_camera.py PORT tcp|udp`.

Each frame shows, as eight stripes, the tenth of a second at which it was taken, by the monotonic clock.
"""

import sys
import time

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402

PIPELINE = (
    "( appsrc name=eye is-live=true do-timestamp=true format=time "
    "caps=video/x-raw,format=GRAY8,width=64,height=48,framerate=10/1 ! videoconvert "
    "! video/x-raw,format=I420 ! x264enc tune=zerolatency key-int-max=10 "
    "! rtph264pay name=pay0 config-interval=1 )"
)


def film(_factory, media):
    eye = media.get_element().get_by_name("eye")

    def take():
        number = int(time.monotonic() * 10) % 256
        row = bytes(255 * (number >> 7 - x // 8 & 1) for x in range(64))
        return eye.emit("push-buffer", Gst.Buffer.new_wrapped(row * 48)) is not None

    GLib.timeout_add(100, take)


Gst.init(None)
factory = GstRtspServer.RTSPMediaFactory()
factory.set_launch(PIPELINE)
factory.set_protocols(getattr(GstRtsp.RTSPLowerTrans, sys.argv[2].upper()))
factory.connect("media-configure", film)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=sys.argv[1])
server.get_mount_points().add_factory("/live", factory)
server.attach()
print("ready", flush=True)
GLib.MainLoop().run()
