"""Feature extractors that need no labels, and so serve both the aligner and the recipes."""

from dbm_jax.errors import InputError
from dbm_jax.features.dct import Dct
from dbm_jax.features.geometry import CenterCrop
from dbm_jax.features.hog import Hog
from dbm_jax.features.linear import Standardise
from dbm_jax.features.preprocessing import Stabilize
from dbm_jax.features.temporal import Concatenate, Deltas, NormalizedDeltas, RemoveMean, Resample
from dbm_jax.fitting.context import TrainingContext
from dbm_jax.pipeline import Node

_AUGMENTATION_MARGIN = 8
"""The pixels that `stabilize_crops` keeps on each side of the mouth."""


def dct(context: TrainingContext) -> Node:
    """Returns the mouth's low-frequency DCT coefficients, with each clip's mean removed."""
    return context.fit(RemoveMean(), context.fit(Dct(context.config.features.dct), context.mouth))


def mfcc(context: TrainingContext) -> Node:
    """Returns 13 MFCCs including c0, at 100 Hz and with cepstral mean normalisation.

    Raises:
        InputError: If no training clip has audio of its speaker.
    """
    if not context.has_audio[context.clips].any():
        raise InputError(
            "this system trains on audio, but no clip has audio of its speaker's own speech "
            f"(data.sound is {context.config.data.sound!r})"
        )
    return context.fit(RemoveMean(), context.audio)


def get_audio_targets(context: TrainingContext) -> list[Node]:
    """Returns standardised MFCCs as auxiliary targets, or an empty list if no clip has audio."""
    if not context.has_audio[context.clips].any():
        return []
    return [context.fit(Standardise(), mfcc(context), clips=context.dataset.clips)]


def on_clock(context: TrainingContext, *features: Node) -> Node:
    """Concatenates `features`, and resamples them to the HMM's frame rate, `features.rate`."""
    concatenated = context.fit(Concatenate(), *features) if features[1:] else features[0]
    return context.fit(Resample(context.config.features.rate), concatenated)


def with_deltas(context: TrainingContext, features: Node) -> Node:
    """Resamples `features` to the HMM's frame rate, and appends their first two derivatives."""
    return context.fit(Deltas(), on_clock(context, features))


def stabilize_crops(context: TrainingContext) -> Node:
    """Returns the crops with the mouth held at their centre, and a margin for augmentation."""
    roi, padding = context.config.roi, 2 * _AUGMENTATION_MARGIN
    crops = context.fit(CenterCrop(roi.height + padding, roi.width + padding), context.video)
    return context.fit(Stabilize(), crops)


def extract_hog(context: TrainingContext) -> Node:
    """Returns illumination-invariant histograms of oriented gradients of the stabilised mouth."""
    roi = context.config.roi
    mouth = context.fit(CenterCrop(roi.height, roi.width), stabilize_crops(context))
    return context.fit(Hog(), mouth)


def extract_hog_deltas(context: TrainingContext) -> Node:
    """Returns the normalised time derivatives of `extract_hog`."""
    return context.fit(NormalizedDeltas(), extract_hog(context))
