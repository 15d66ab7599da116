"""Trains LDA, a GMM-HMM and a Boltzmann machine on made-up frames, and saves their parameters.

    python worker.py DIRECTORY CHECKPOINT_SECONDS

The tests run it with several devices, as several processes, and while killing it.
"""

import sys
from pathlib import Path

import jax
import numpy as np

from dbm_jax import boltzmann, console, storage
from dbm_jax.boltzmann.stages import JointTraining
from dbm_jax.engine import runtime, sharding
from dbm_jax.engine.data_loader import BatchSpec, DataLoader
from dbm_jax.engine.train_loop import StageTrainer
from dbm_jax.features.linear import Lda
from dbm_jax.hmm import grammars, graphs
from dbm_jax.hmm.lexicon import Lexicon
from dbm_jax.hmm.stages import ForcedAlignment, Reestimation, StateGaussians
from dbm_jax.pipeline import Node

CLIPS = 37  # Divides evenly among no number of devices, processes or batches.


def fit_machine(directory, devices, checkpoint_seconds):
    """Persistent chains and Adam.

    Each process draws minibatches from its own clips. Here all frames are alike, so any number of
    processes draws the same minibatches, and only the chains are random.
    """
    loader = DataLoader(np.full(4, 1.28), directory, devices)
    node = loader.add_frames("x", 50, [np.tile(np.float32([1, -1, 0.5]), (64, 1))] * 4)
    machine = jax.jit(lambda: boltzmann.create(jax.random.key(0), {"x": [3]}, 4, spread=0.5))()
    stage = JointTraining(visible=("x",), batch=8, passes=3, sweeps=1, learning_rate=0.02)
    trainer = StageTrainer(
        loader,
        checkpoint_directory=directory / "checkpoints",
        seed=0,
        checkpoint_seconds=checkpoint_seconds,
    )
    fitted = trainer.fit(stage, [BatchSpec((node,))], np.arange(4), machine._asdict())
    return {"weights_x": fitted["weights"]["x"]["joint"], "biases_x": fitted["biases"]["x"]}


def main(argv):
    directory, rng = Path(argv[0]), np.random.default_rng(0)
    runtime.initialize()
    lexicon = Lexicon.of_words({"a": 3, "b": 2}, silence=1)
    sentences = ["ab", "ba", "aab"]
    rows = np.arange(CLIPS) % 3
    states = [[0, *lexicon.states(*sentences[row]), 0] for row in rows]
    labels = [np.repeat(path, rng.integers(1, 5, len(path))).astype(np.int32) for path in states]
    centres = rng.normal(0, 2, (lexicon.size, 6))
    frames = [np.float32(centres[path] + rng.normal(size=(len(path), 6))) for path in labels]

    devices = sharding.Mesh()
    machine = fit_machine(directory, devices, float(argv[1]))
    loader = DataLoader(np.array([len(path) / 50 for path in labels]), directory, devices)
    trainer = StageTrainer(
        loader,
        checkpoint_directory=directory / "checkpoints",
        seed=0,
        checkpoint_seconds=float(argv[1]),
    )

    def fit(stage, node, start=None, **more):
        return Node(
            stage,
            (node,),
            trainer.fit(stage, [BatchSpec((node,), **more)], np.arange(CLIPS), start or {}),
        )

    features, known = (
        loader.add_frames("features", 50, frames),
        loader.add_frames("labels", 50, labels),
    )
    said = loader.add_graphs(
        graphs.stack_graphs(
            [graphs.compile_graph(grammars.sentences([s]), lexicon) for s in sentences]
        ),
        rows,
    )
    lda = fit(Lda(class_count=lexicon.size, dims=3), features, labels=known)
    first = fit(StateGaussians(state_count=lexicon.size), lda, labels=known)
    model = fit(Reestimation(passes=4, components=2), lda, first.params, graphs=said)
    aligned = loader.collect(Node(ForcedAlignment(), (model, said), model.params))
    if sharding.is_leader():
        storage.write_arrays(
            directory / "result.npz",
            machine | lda.params | model.params | {"aligned": np.concatenate(aligned)},
        )
    return 0


if __name__ == "__main__":
    sys.exit(console.run(main))
