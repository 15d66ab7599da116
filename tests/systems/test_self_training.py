"""Pseudo-labelling of unlabelled clips from their audio."""

import dataclasses

from dbm_jax import config as configs
from dbm_jax.corpora import synthetic
from dbm_jax.fitting.alignment import align
from dbm_jax.fitting.context import create_context
from dbm_jax.systems import self_training


def test_only_in_grammar_speech_is_pseudo_labelled(tmp_path):
    known, other = ["one two", "two six", "six one"], "please fetch a cushion"
    corpus = synthetic.generate([*known, other], speakers=1, takes=4, size=(48, 64), seconds=2.0)
    by_text = {text: [u for u in corpus.utterances if u.text == text] for text in (*known, other)}
    labelled = tuple(u for text in known for u in by_text[text][:3])
    held_out = [by_text[text][3] for text in (*known, other)]
    unlabelled = tuple(dataclasses.replace(u, text="") for u in held_out)
    labelled_corpus, unlabelled_corpus = (
        dataclasses.replace(corpus, utterances=part) for part in (labelled, unlabelled)
    )
    config = configs.override(configs.load(), {"data.sound": "always"})
    context = create_context(
        config,
        labelled_corpus,
        aligner=align,
        checkpoint_directory=tmp_path,
        unlabelled=unlabelled_corpus,
    )

    extended = self_training.add_pseudo_labels(context)
    assert [u.text for u in extended.utterances[9:]] == [*known, ""]
    assert (len(extended.clips), extended.dataset.unlabelled.tolist()) == (12, [12])
    assert [bool(len(labels)) for labels in extended.collect(extended.labels)] == [True] * 12 + [
        False
    ]
    assert (len(context.clips), context.utterances[9].text) == (9, "")

    assert self_training.add_pseudo_labels(context) is extended
    assert 0 not in self_training.add_pseudo_labels(context.select_clips(context.clips[1:])).clips
