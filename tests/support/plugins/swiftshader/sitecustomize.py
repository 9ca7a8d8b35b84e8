"""On SwiftShader and Mesa 26.2, WebGPU's attention is wrong from 32 rows up. This feeds it 31 at a time."""

import numpy as np

from flm_plugins.base.runtime.devices.gpu_decoder import GpuDecoder
from flm_plugins.base.runtime.engine.state import PlainState

MOST_ROWS = 31


def feed_in_pieces(state, embeddings, positions, feed=PlainState.feed):
    most = MOST_ROWS if isinstance(state.decoder, GpuDecoder) else len(embeddings)
    cuts = [slice(start, start + most) for start in range(0, len(embeddings), most)]
    return np.concatenate([feed(state, embeddings[cut], positions[cut]) for cut in cuts])


PlainState.feed = feed_in_pieces
