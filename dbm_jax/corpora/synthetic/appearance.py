"""The parameters that determine how a synthetic speaker's face is rendered."""

from typing import NamedTuple

import numpy as np


class Appearance(NamedTuple):
    """One speaker's rendering parameters.

    Lengths are in half-widths of the frame, and intensities are in [0, 1].
    """

    x: float
    y: float
    scale: float
    tilt: float
    mouth_width: float
    max_opening: float
    upper_lip_thickness: float
    lower_lip_thickness: float
    skin_intensity: float
    lip_brightness: float  # Relative to the skin.
    light_gradient: float
    stubble: float
    texture_seed: int
    moustache: float = 0.0  # Darkness relative to the skin; negative for grey hair.
    moustache_height: float = 0.15
    beard: float = 0.0
    freckles: float = 0.0
    nasolabial_depth: float = 0.0
    nose_height: float = 0.52  # Above the lips.
    smile: float = 0.0  # The elevation of the mouth corners.
    skew: float = 0.0  # The left-right asymmetry of the opening.
    cupid_bow_depth: float = 0.0
    gloss: float = 0.0
    squareness: float = 0.0  # 0 gives a parabolic opening, and 1 a nearly rectangular one.
    upper_lip_fraction: float = 0.3  # The upper lip's contribution to the opening.
    width_gain: float = 1.0  # Scales the change of the mouth's width in speech.
    rest_opening: float = 0.0  # The opening during silence.
    cavity_intensity: float = 0.08
    tongue_intensity: float = 0.3
    teeth_intensity: float = 0.8
    teeth_length: float = 0.075
    teeth_gaps: float = 0.0
    lower_teeth_exposure: float = 0.0  # As a fraction of the opening, for every phone.


def sample_appearance(rng: np.random.Generator) -> Appearance:
    """Samples an appearance from the narrow distribution that evaluation corpora use."""
    return Appearance(
        x=rng.uniform(-0.06, 0.06),
        y=rng.uniform(-0.13, -0.03),
        scale=rng.uniform(0.88, 1.12),
        tilt=rng.uniform(-0.06, 0.06),
        mouth_width=rng.uniform(0.46, 0.56),
        max_opening=rng.uniform(0.3, 0.42),
        upper_lip_thickness=rng.uniform(0.07, 0.12),
        lower_lip_thickness=rng.uniform(0.10, 0.16),
        skin_intensity=rng.uniform(0.42, 0.75),
        lip_brightness=rng.uniform(0.62, 0.8),
        light_gradient=rng.uniform(-0.18, 0.18),
        stubble=_sample_zero_inflated(rng, 0.0, 0.22, probability=0.5),
        texture_seed=int(rng.integers(2**31)),
    )


def sample_diverse_appearance(rng: np.random.Generator) -> Appearance:
    """Samples an appearance from a wide distribution, for speaker-independent pretraining."""
    skin_intensity = rng.uniform(0.2, 0.8)
    return sample_appearance(rng)._replace(
        tilt=rng.uniform(-0.03, 0.03),
        y=rng.uniform(-0.16, -0.08),
        mouth_width=rng.uniform(0.5, 0.66),
        max_opening=rng.uniform(0.18, 0.5),
        upper_lip_thickness=rng.uniform(0.03, 0.16),
        lower_lip_thickness=rng.uniform(0.06, 0.22),
        skin_intensity=skin_intensity,
        lip_brightness=rng.uniform(0.65, 1.15),
        moustache=_sample_zero_inflated(rng, -0.3, 0.75, probability=0.45),
        moustache_height=rng.uniform(0.1, 0.3),
        beard=_sample_zero_inflated(rng, -0.3, 0.7, probability=0.3),
        freckles=rng.uniform(0.0, 0.06),
        nasolabial_depth=_sample_zero_inflated(rng, 0.0, 0.25, probability=0.6),
        nose_height=rng.uniform(0.4, 0.75),
        smile=rng.normal(0, 0.04),
        skew=rng.normal(0, 0.2),
        cupid_bow_depth=rng.uniform(0.0, 0.35),
        gloss=_sample_zero_inflated(rng, 0.0, 0.35, probability=0.6),
        squareness=rng.uniform(0.0, 1.0),
        upper_lip_fraction=rng.uniform(0.1, 0.5),
        width_gain=rng.uniform(0.4, 1.2),
        rest_opening=_sample_zero_inflated(rng, 0.05, 0.35, probability=0.4),
        cavity_intensity=skin_intensity * rng.uniform(0.05, 0.5),
        tongue_intensity=skin_intensity * rng.uniform(0.15, 0.6),
        teeth_intensity=min(skin_intensity * rng.uniform(0.7, 1.7), 0.95),
        teeth_length=rng.uniform(0.02, 0.13),
        teeth_gaps=rng.uniform(0.0, 0.5),
        lower_teeth_exposure=_sample_zero_inflated(rng, 0.0, 0.3, probability=0.6),
    )


def _sample_zero_inflated(
    rng: np.random.Generator, low: float, high: float, *, probability: float
) -> float:
    """Returns a uniform sample from `[low, high)` with `probability`, and zero otherwise."""
    return rng.uniform(low, high) * (rng.uniform() < probability)
