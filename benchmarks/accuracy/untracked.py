"""WER of the Hypercolumn Model and of a single SOM, on crops made with no face tracking.

    python -m benchmarks.accuracy.untracked GRID NAMES [--only=grid,sway,names] [--seed=0]

GRID's clips are cropped with one fixed box, so they keep the speaker's own motion. `sway` adds
simulated motion. Each system is tuned greedily over the same number of overrides, on GRID's dev
clips after training on 200 clips, or on day 1 of the names.
"""

import dataclasses
import tempfile
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks import common, datasets
from dbm_jax import config as configs
from dbm_jax import media, pipeline
from dbm_jax.evaluation import scoring
from dbm_jax.fitting import grammar_building
from dbm_jax.fitting.alignment import align
from dbm_jax.fitting.context import TrainingContext, create_context
from dbm_jax.hmm.decoder import Decoder
from dbm_jax.media.frames import read_frames
from dbm_jax.systems import registry

_OFFSET_STD, _SWAY_STD = 4.0, 3.0  # Pixels, of a clip's position and of its sway's amplitude.
_SWAY_PERIOD_FRAMES = 75
_TUNING_CLIP_COUNT = 200

_OVERRIDES = {
    system: [
        {"maps.memory": 4},
        {f"{system}.softness": 0.5},
        {"maps.resolution": 14},
        {"maps.output": (4, 4, 4)},
        specific,
    ]
    for system, specific in (("som", {"som.retina": (12, 16)}), ("hcm", {"maps.follow": True}))
}


class Trial(NamedTuple):
    """A context, with the indices of the clips to train on and to decode."""

    context: TrainingContext
    train: np.ndarray
    test: np.ndarray


def make_trial(config, corpus, train, test, checkpoint_directory):
    """Aligns `train`. The context holds `test` as unlabelled clips, which no map trains on."""
    context = create_context(
        config,
        datasets.replace_utterances(corpus, train),
        unlabelled=datasets.replace_utterances(corpus, test),
        aligner=align,
        checkpoint_directory=checkpoint_directory,
    )
    # Reading `lexicon` also memoizes the alignment, before any crops or settings are replaced.
    print(f"Aligned {len(train)} clips, with {context.lexicon.size} states")
    return Trial(context, context.clips, context.dataset.unlabelled)


def use_fixed_box(context, *, add_sway):
    """Returns `context` with every clip cropped at the median position of the tracked mouth."""
    size, rng = (context.roi.width, context.roi.height), np.random.default_rng(0)

    def read_images(utterance):
        return [frame.pixels for frame in read_frames(utterance.video, image_fps=25)]

    def locate_crop(utterance):
        """Returns the top left corner of the tracked crop in one frame."""
        crop = media.cached_crops(utterance.video, context.roi)[30]
        matches = cv2.matchTemplate(read_images(utterance)[30], crop, cv2.TM_CCOEFF_NORMED)
        return cv2.minMaxLoc(matches)[3]

    corners = [locate_crop(context.utterances[clip]) for clip in context.clips[::20]]
    box_center = np.median(corners, 0) + np.divide(size, 2)

    def crop_utterance(utterance):
        images = read_images(utterance)
        phases = 2 * np.pi * (np.arange(len(images))[:, None] / _SWAY_PERIOD_FRAMES + rng.random(2))
        offsets = rng.normal(0, _OFFSET_STD, 2) + rng.normal(0, _SWAY_STD, 2) * np.sin(phases)
        pairs = zip(images, box_center + add_sway * offsets, strict=True)
        return np.stack([cv2.getRectSubPix(image, size, center) for image, center in pairs])

    video = context.add_frames(list(map(crop_utterance, context.utterances)), context.roi.fps)
    return dataclasses.replace(context, crops=video)


def decode_trials(trials, system, settings):
    """Trains `system` for each trial, and returns all references and all hypotheses."""
    references, hypotheses = [], []
    for context, train, test in trials:
        config = configs.override(configs.load(context.config), settings)
        context = dataclasses.replace(context, config=config, clips=train)
        scorer = registry.system(system).recipe(context)
        grammar = grammar_building.build_grammar(
            config.grammar,
            [context.utterances[clip].words for clip in train],
            is_phrase_list=context.dataset.is_phrase_list,
        )
        decoder = Decoder(grammar, context.lexicon, scorer.params["loops"])
        scores, max_seconds = context.collect(scorer), context.dataset.seconds.max()
        for clip in test:
            stream = pipeline.pad_clips([scores[clip]], config.features.rate, max_seconds)
            references.append(context.utterances[clip].text)
            hypotheses.append("".join(hypothesis.text for hypothesis in decoder.decode(stream)))
    return references, hypotheses


def tune_settings(trials, system):
    """Tries each override in turn, and returns those that lowered the WER."""
    settings, best_wer = {}, np.inf
    for override in [{}, *_OVERRIDES[system]]:
        wer = scoring.score(*decode_trials(trials, system, settings | override)).wer
        print(f"  dev: {system} {override}: {wer:.1f}", flush=True)
        if wer < best_wer:
            settings, best_wer = settings | override, wer
    return settings


def compare_systems(title, dev_trials, test_trials):
    tuned = {system: tune_settings(dev_trials, system) for system in _OVERRIDES}
    for label, settings in {"defaults": {"som": {}, "hcm": {}}, "tuned": tuned}.items():
        references, som_hypotheses = decode_trials(test_trials, "som", settings["som"])
        _, hcm_hypotheses = decode_trials(test_trials, "hcm", settings["hcm"])
        som_wer = scoring.score(references, som_hypotheses).wer
        hcm_wer = scoring.score(references, hcm_hypotheses).wer
        gain, low, high = scoring.paired_difference(references, som_hypotheses, hcm_hypotheses)
        print(
            f"{title}, {label}: som {som_wer:.1f}, hcm {hcm_wer:.1f}, "
            f"ratio {hcm_wer / som_wer:.2f}, gain {gain:.1f} ({low:.1f} to {high:.1f}); {settings}",
            flush=True,
        )


def evaluate_grid(root, seed, checkpoint_directory, *, add_sway):
    corpus, fold = datasets.read_grid(root)
    config = configs.override(configs.load("grid"), {"seed": seed})
    context, train, test = make_trial(config, corpus, fold.train, fold.test, checkpoint_directory)
    context = use_fixed_box(context, add_sway=add_sway)
    dev = np.array([clip for clip in train if context.utterances[clip] in fold.dev])
    shuffled = np.random.default_rng(0).permutation(np.setdiff1d(train, dev))
    dev_trial = Trial(context, np.sort(shuffled[:_TUNING_CLIP_COUNT]), dev)
    title = "Swaying GRID" if add_sway else "GRID"
    compare_systems(title, [dev_trial], [Trial(context, train, test)])


def evaluate_names(root, seed, checkpoint_directory):
    """Runs two-fold cross-validation over the recordings of each day."""
    config = configs.override(configs.load(), {"seed": seed})
    corpus = datasets.make_phrase_corpus([])

    def make_trials(day):
        phrases = datasets.read_phrases(root / day)
        first = datasets.slice_phrases(phrases, stop=datasets.ENROLLMENT_COUNT)
        second = datasets.slice_phrases(phrases, datasets.ENROLLMENT_COUNT)
        return [
            make_trial(config, corpus, train, test, checkpoint_directory)
            for train, test in ((first, second), (second, first))
        ]

    compare_systems("Names", make_trials("day1"), make_trials("day2"))


def main():
    flags = common.parse_flags(__doc__, "grid", "names", only="grid,sway,names", seed=0)
    for name in common.select_names(flags.only, ("grid", "sway", "names")):
        with tempfile.TemporaryDirectory() as directory:
            if name == "names":
                evaluate_names(flags.names, flags.seed, Path(directory))
            else:
                evaluate_grid(flags.grid, flags.seed, Path(directory), add_sway=name == "sway")


if __name__ == "__main__":
    main()
