"""Only the systems that sample random numbers depend on the seed, as the manual states."""

from dbm_jax import config as configs
from dbm_jax.corpora import synthetic
from dbm_jax.fitting.alignment import align
from dbm_jax.fitting.context import create_context
from dbm_jax.systems import registry

SMALL_SETTINGS = {"data.sound": "always", "features.dims": 8, "hmm.passes": 1}


def test_only_systems_that_sample_random_numbers_depend_on_the_seed(tmp_path):
    corpus = synthetic.generate(["one two", "six"], speakers=1, takes=3, size=(48, 64), seconds=1.6)
    maps = {"maps.start": "random", "maps.passes": 1}
    seeded_configs = [
        configs.override(configs.load(), SMALL_SETTINGS | maps | {"seed": seed}) for seed in (0, 1)
    ]
    contexts = [
        create_context(config, corpus, aligner=align, checkpoint_directory=tmp_path)
        for config in seeded_configs
    ]
    depends_on_seed = {
        name: len({registry.SYSTEMS[name](context).key for context in contexts}) > 1
        for name in ("dct_lda", "dct_cmi", "audio", "som")
    }
    assert depends_on_seed == {"dct_lda": False, "dct_cmi": False, "audio": False, "som": True}
