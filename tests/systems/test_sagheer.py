"""The systems of Sagheer et al. (2005): their config, their maps and their report."""

import dataclasses
import types

import numpy as np
import pytest

from dbm_jax import config as configs
from dbm_jax.corpora import synthetic
from dbm_jax.errors import InputError
from dbm_jax.evaluation import scoring
from dbm_jax.experiments import sagheer_report
from dbm_jax.fitting.context import Alignment, create_context
from dbm_jax.hmm.lexicon import Lexicon
from dbm_jax.systems import sagheer


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    """The paper's config and frame size, on two sentences whose open mouths are labelled "a"."""
    config = configs.override(configs.load("japanese"), {"systems": "hcm", "maps.passes": 4})
    corpus = synthetic.generate(
        config.synthetic.sentences[:2],
        pronunciations=dict(config.data.pronunciations),
        speakers=1,
        size=config.synthetic.size,
    )
    context = create_context(
        config, corpus, aligner=None, checkpoint_directory=tmp_path_factory.mktemp("checkpoints")
    )
    brightness = [clip.mean((1, 2)) for clip in context.collect(context.video)]
    is_open = [(clip < np.quantile(clip, 0.25)).astype(np.int32) for clip in brightness]
    lexicon = Lexicon.of_words({"a": 1}, silence=1)
    labels = context.add_frames(is_open, 25.0)
    return dataclasses.replace(context, aligner=lambda _: Alignment(lexicon, labels, labels))


def test_the_config_has_the_papers_frame_counts():
    config = configs.load("japanese")
    sentences, speakers = config.synthetic.sentences, config.synthetic.speakers
    frame_count = len(sentences) * round(config.synthetic.seconds * config.roi.fps)
    assert (frame_count * speakers, frame_count * config.data.folds) == (5670, 1890)
    assert set(" ".join(sentences).split()) == set(dict(config.data.pronunciations))


def test_the_output_map_separates_open_from_closed_mouths(context):
    maps = sagheer.sheets(context, "hcm")
    assert [len(node.params["codebooks"]) for node in maps] == [9, 9, 4, 4, 1]
    coordinates = np.concatenate(context.collect(maps[-1])).reshape(-1, 2)
    assert set(coordinates.ravel()) <= set(range(8))

    is_open = np.concatenate(context.collect(context.labels)) == 1
    assert np.linalg.norm(coordinates[is_open].mean(0) - coordinates[~is_open].mean(0)) > 3


def test_the_report_draws_a_codebook_and_the_map_with_its_phones(context):
    codebook, labelled = sagheer_report.build_figures(context, ()).values()
    assert codebook.axes[0].images[0].get_array().shape == (7 * 13 + 1, 7 * 17 + 1)
    assert {text.get_text() for text in labelled.axes[0].texts} == {"a", "·"}


def test_a_rare_phone_labels_the_neuron_where_it_is_most_frequent():
    phones, fractions = sagheer_report.label_neurons(np.array([[90, 0], [10, 4], [0, 0]]))
    assert phones[:2].tolist() == [0, 1]
    np.testing.assert_allclose(fractions, [1, 1 / 1.1, 0])


def test_table_2_omits_unmeasured_training_scores():
    score = scoring.score(["atama itai", "mune itai"], ["atama omoi", "mune itai"])
    results = types.SimpleNamespace(
        trained_on=types.SimpleNamespace(scores=dict),
        test=types.SimpleNamespace(scores=lambda: {"hcm": score}),
    )
    assert sagheer_report.build_tables(results)[0].rows == [["hcm", None, 75, None, 50, 0, 75]]


def test_an_unknown_rule_is_refused():
    config = configs.override(configs.defaults(), {"maps.rule": "hebb"})
    with pytest.raises(InputError, match="batch, online"):
        sagheer.sheets(types.SimpleNamespace(config=config), "som")
