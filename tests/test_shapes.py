"""Arrays of the wrong shape raise, even where broadcasting would give a result."""

import jax
import numpy as np
import optax
import pytest

from dbm_jax import boltzmann as bm
from dbm_jax.batch import Stream
from dbm_jax.features.linear import Standardise
from dbm_jax.features.temporal import UnitPower
from dbm_jax.hmm import gmm, grammars, graphs, inference
from dbm_jax.hmm.lexicon import Lexicon
from dbm_jax.hypercolumn import som

ones = np.ones
GRAPH = graphs.compile_graph(grammars.loop(["a"]), Lexicon.of_words({"a": 2}))
LAYERS = {"x": ones(3), "h": ones(2)}
RBM = bm.Machine({"x": {"h": ones((3, 2))}}, LAYERS, LAYERS)
RULE = bm.Rule(optax.sgd(0.1))


def make_stream(*shape):
    return Stream(ones(shape), np.full(shape[0], shape[1]), 25.0)


INVALID_CALLS = {
    "weights that mismatch the layer sizes": lambda: bm.mean_field(
        RBM._replace(weights={"x": {"h": ones((3, 1))}}), {"x": ones((4, 3))}
    ),
    "a minibatch without a batch axis": lambda: bm.cd_step(
        jax.random.key(0), bm.Training(RBM, (), {}), {"x": ones(3)}, RULE
    ),
    "one score for all states": lambda: inference.viterbi(GRAPH, ones((5, 1)), 5),
    "frames of the wrong feature size": lambda: gmm.log_density(
        gmm.Gmm(ones((1, 2)), ones((1, 2, 3)), ones((1, 2, 3))), ones((5, 4))
    ),
    "an input narrower than the codebook": lambda: som.online_step(
        ones((4, 3)), ones((4, 2)), ones(1), rate=0.1, sigma=1.0
    ),
    "features narrower than in training": lambda: Standardise().apply(
        {"mean": ones(3), "scale": ones(3)}, make_stream(2, 5, 1)
    ),
    "images in place of features": lambda: UnitPower().apply({}, make_stream(2, 2, 2, 2)),
}


@pytest.mark.parametrize("name", INVALID_CALLS)
def test_wrong_shape_raises(name):
    with pytest.raises(AssertionError, match="Chex"):
        INVALID_CALLS[name]()
