"""Three training workloads on synthetic arrays: a DBM's joint phase, the lip network, and EM.

This module imports nothing that reads media, so it runs without PyAV, OpenCV or librosa.
"""

from typing import NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from dbm_jax import boltzmann as bm
from dbm_jax.boltzmann.stages import JointTraining
from dbm_jax.engine.data_loader import BatchSpec, DataLoader
from dbm_jax.engine.train_loop import StageTrainer
from dbm_jax.hmm import grammars, graphs
from dbm_jax.hmm.lexicon import Lexicon
from dbm_jax.hmm.stages import Reestimation
from dbm_jax.networks.lip_cnn import LipClassifier
from dbm_jax.stage import Learner

PAPER_LAYER_SIZES = {"video": [1770, 2048, 1024], "audio": [143, 256, 128]}
JOINT_PHASE_SETTINGS = {
    "updates": 640,
    "passes": 40,
    "batch": 128,
    "learning_rate": 5e-5,
    "restarts": 0.05,
    "sweeps": 30,
    "tolerance": 1e-3,
}
"""The `sui` system's settings. They are repeated here because `dbm_jax.systems` imports PyAV."""

_FRAME_RATE = 25.0
_MIN_UPDATE_CORRELATION = 0.3


class Workload(NamedTuple):
    """A learner and its training data.

    Attributes:
        start: The parameters for the learner's `init`.
        streams: Arrays of shape `[clips, frames, ...]`.
        transcript_graphs: The stacked graphs, and each clip's index into them.
    """

    stage: Learner
    start: dict
    streams: tuple[np.ndarray, ...]
    labels: np.ndarray | None = None
    transcript_graphs: tuple | None = None

    @property
    def clips(self):
        return np.arange(len(self.streams[0]))

    def make_loader(self, directory, mesh):
        """Returns a `DataLoader` that holds the clips, and the batch specs for the learner."""
        seconds = np.full(len(self.clips), self.streams[0].shape[1] / _FRAME_RATE)
        loader = DataLoader(seconds, directory, mesh)
        streams = tuple(
            loader.add_frames(str(index), _FRAME_RATE, stream)
            for index, stream in enumerate(self.streams)
        )
        labels = graph_source = None
        if self.labels is not None:
            labels = loader.add_frames("labels", _FRAME_RATE, self.labels)
        if self.transcript_graphs:
            graph_source = loader.add_graphs(*self.transcript_graphs)
        return loader, [BatchSpec(streams, labels, graph_source)]

    def fit(self, loader, specs, checkpoint_directory):
        """Returns the parameters and per-epoch metrics. `checkpoint_directory` must be unused."""
        trainer = StageTrainer(
            loader, checkpoint_directory=checkpoint_directory, seed=0, checkpoint_seconds=60
        )
        params = trainer.fit(self.stage, specs, self.clips, self.start)
        (history,) = trainer.curves.values()
        return params, history


def sample_low_rank_rows(rng, row_count, feature_count):
    """Returns data of rank 2, whose gradient is large compared with the sampling noise."""
    factors = rng.standard_normal((row_count, 2), np.float32)
    return factors @ rng.standard_normal((2, feature_count), np.float32)


def check_update_correlation(initial, ours, peer):
    """Returns the correlation of two updates of the `initial` weights, and asserts it is high.

    It is below 1 because the two implementations' chains use different random numbers.
    """
    initial, ours, peer = (ravel_pytree(weights)[0] for weights in (initial, ours, peer))
    correlation = np.corrcoef(ours - initial, peer - initial)[0, 1]
    assert correlation > _MIN_UPDATE_CORRELATION, (
        f"the updates' correlation must exceed {_MIN_UPDATE_CORRELATION}, got {correlation:.2f}"
    )
    return correlation


def make_dbm_workload(
    rng, clip_count, *, frame_count=75, layer_sizes=PAPER_LAYER_SIZES, joint_size=256, **settings
):
    """Returns the joint phase of the `sui` system, from random weights."""
    create_machine = jax.jit(lambda: bm.create(jax.random.key(0), layer_sizes, joint_size))
    machine = jax.device_get(create_machine())
    visible_sizes = [sizes[0] for sizes in layer_sizes.values()]
    rows = sample_low_rank_rows(rng, clip_count * frame_count, sum(visible_sizes))
    streams = np.split(rows.reshape(clip_count, frame_count, -1), visible_sizes[:1], axis=-1)
    stage = JointTraining(
        visible=tuple(layer_sizes), scale_bounds=None, **JOINT_PHASE_SETTINGS | settings
    )
    return Workload(stage, machine._asdict(), tuple(streams))


def make_network_workload(
    rng, clip_count, *, frame_count=75, shape=(48, 64), state_count=256, passes=64, **settings
):
    """Returns the network of `best` at GRID's sizes. Frames have a margin for augmentation."""
    video = rng.integers(0, 256, (clip_count, frame_count, shape[0] + 16, shape[1] + 16), np.uint8)
    labels = rng.integers(0, state_count, (clip_count, frame_count), np.int32)
    stage = LipClassifier(
        state_count=state_count, silence_state_count=3, shape=shape, passes=passes, **settings
    )
    return Workload(stage, {}, (video,), labels)


def make_em_workload(
    rng, clip_count, *, frame_count=300, states_per_word=30, dims=40, components=9, passes=8
):
    """Returns Baum-Welch training at AusTalk's sizes: eleven words, and four in each clip."""
    words = list("abcdefghijk")
    lexicon = Lexicon.of_words(dict.fromkeys(words, states_per_word))
    start = {
        "weights": np.ones((1, lexicon.size), np.float32),
        "means": rng.standard_normal((1, lexicon.size, dims), np.float32),
        "covariances": np.ones((1, lexicon.size, dims), np.float32),
        "loops": np.full(lexicon.size, 0.5, np.float32),
    }
    transcripts = [grammars.sentences([rng.choice(words, 4).tolist()]) for _ in range(12)]
    stacked = graphs.stack_graphs([graphs.compile_graph(text, lexicon) for text in transcripts])
    graph_indices = np.arange(clip_count) % len(transcripts)
    features = rng.standard_normal((clip_count, frame_count, dims), np.float32)
    stage = Reestimation(components=components, passes=passes)
    return Workload(stage, start, (features,), transcript_graphs=(stacked, graph_indices))
