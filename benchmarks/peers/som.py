"""Training speed of an 8x8 SOM on 16x16 image patches, against minisom and somoclu.

    python -m benchmarks.peers.som

Each pair starts from the same codebook, and trains on the same inputs for as many epochs. A peer
is skipped unless it is installed. Building somoclu needs NumPy, and no `nvcc` on the PATH.
"""

import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import skimage

from benchmarks import common
from dbm_jax.hypercolumn import som

_MAP_SIZE, _PATCH_COUNT, _BATCH_EPOCHS = 8, 20_000, 10
_GRID = som.grid((_MAP_SIZE, _MAP_SIZE))
_SIGMAS = (1.5, 0.3)


def sample_patches(rng):
    image = skimage.util.img_as_float32(skimage.data.camera())
    windows = skimage.util.view_as_windows(image, (16, 16))
    return windows[*rng.integers(len(windows), size=(2, _PATCH_COUNT))].reshape(_PATCH_COUNT, -1)


@jax.jit
def train_online(codebook, inputs):
    progress = jnp.linspace(0, 1, len(inputs))
    rates = som.exponential_decay((0.5, 0.02), progress)
    sigmas = som.exponential_decay(_SIGMAS, progress)
    return som.train_online(codebook, _GRID, inputs, rates=rates, sigmas=sigmas)[0]


@jax.jit
def train_batch(codebook, inputs):
    sigmas = som.exponential_decay(_SIGMAS, jnp.linspace(0, 1, _BATCH_EPOCHS))
    return som.train_batch(codebook, _GRID, inputs, sigmas=sigmas)[0]


def train_with_minisom(codebook, inputs):
    from minisom import MiniSom

    peer = MiniSom(_MAP_SIZE, _MAP_SIZE, inputs.shape[1], sigma=1.5, learning_rate=0.5)
    peer.get_weights()[:] = codebook.reshape(_MAP_SIZE, _MAP_SIZE, -1)
    peer.train(inputs, len(inputs))
    return peer.get_weights().reshape(codebook.shape)


def train_with_somoclu(codebook, inputs):
    from somoclu import Somoclu

    peer = Somoclu(_MAP_SIZE, _MAP_SIZE, initialcodebook=codebook.copy())
    peer.train(inputs, epochs=_BATCH_EPOCHS)
    return peer.codebook.reshape(codebook.shape)


def report_training(title, train, epoch_count, inputs):
    """Prints a row, and returns the best CPU seconds of three runs and the quantization error."""
    initial, times = inputs[: _MAP_SIZE**2], []
    for _ in range(3):
        codebook, duration = common.time_call(
            lambda: np.asarray(train(initial, inputs), np.float32)
        )
        times.append(duration.cpu)
    error = float(som.quantisation_error(codebook, inputs))
    topographic_error = float(som.topographic_error(codebook, _GRID, inputs))
    rate = epoch_count * len(inputs) / min(times)
    print(f"{title:<14}{rate:>16,.0f}{times[0]:>13.2f}{error:>14.4f}{topographic_error:>13.3f}")
    return min(times), error


def main():
    inputs = sample_patches(np.random.default_rng(0))
    print(f"{'inputs / CPU s':>30}{'first run s':>13}{'quantization':>14}{'topographic':>13}")
    for rule, train, peer_name, train_peer, epoch_count in (
        ("online", train_online, "minisom", train_with_minisom, 1),
        ("batch", train_batch, "somoclu", train_with_somoclu, _BATCH_EPOCHS),
    ):
        seconds, error = report_training(f"ours, {rule}", train, epoch_count, inputs)
        if importlib.util.find_spec(peer_name):
            peer_seconds, peer_error = report_training(peer_name, train_peer, epoch_count, inputs)
            assert error <= 1.01 * peer_error, (
                f"our error must be at most 1% above {peer_error:.4f}, got {error:.4f}"
            )
            print(f"{peer_seconds / seconds:.1f} times as fast as {peer_name}")


if __name__ == "__main__":
    main()
