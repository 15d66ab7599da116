"""Checks that every Python name in the released manual still exists, with its parameters."""

import inspect
import operator
import pkgutil

import av
import pytest

import dbm_jax
from dbm_jax import config, media
from dbm_jax.evaluation import splits
from dbm_jax.fitting import trainer
from dbm_jax.hmm import grammars, graphs
from dbm_jax.hmm.lexicon import Lexicon
from tests.paths import MODELS, RELEASED_MANUAL

LINES = (RELEASED_MANUAL / "names.txt").read_text().splitlines()
NAMES = dict(line.partition(":")[::2] for line in LINES if line and not line.startswith("#"))


@pytest.fixture(scope="module")
def instances(corpus, tmp_path_factory):
    """The objects whose attributes the manual shows, by their names in `names.txt`."""
    recognizer = dbm_jax.load(MODELS / "format-1" / "best")
    crops = media.read_crops(MODELS / "clip.mp4", recognizer.roi)
    lexicon, fold = Lexicon.of_words({"yes": 3}), splits.listed(corpus)
    cropper = media.LiveCropper(media.Roi())
    with av.open(MODELS / "face.mp4") as container:
        for frame in container.decode(video=0):
            cropper.push(frame.to_ndarray(format="gray"), time=frame.time)
    return {
        "reader": recognizer,
        "stream": recognizer.stream(),
        "transcript": recognizer.transcribe(MODELS / "clip.mp4"),
        "path": recognizer.decode([{"video": crops}])[0],
        "bench": trainer.prepare(config.defaults(), corpus, fold, tmp_path_factory.mktemp("fit")),
        "corpus": corpus,
        "utterance": fold.test[0],
        "fold": fold,
        "cropper": cropper,
        "lexicon": lexicon,
        "graph": graphs.compile_graph(grammars.loop(["yes"]), lexicon),
    }


@pytest.mark.parametrize("name", NAMES)
def test_released_name_exists_with_its_parameters(name, request):
    root, _, attribute = name.partition(".")
    if root == "dbm_jax":
        value = pkgutil.resolve_name(name)
    else:
        instance = request.getfixturevalue("instances")[root]
        if not NAMES[name] and attribute in dir(instance):  # A property may be slow, or need data.
            return
        value = operator.attrgetter(attribute)(instance)
    if expected := set(NAMES[name].split()):
        assert expected <= set(inspect.signature(value).parameters)
