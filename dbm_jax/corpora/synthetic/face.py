"""Renders the mouth region. Lengths are in half-widths of the frame, and y increases downwards."""

import numpy as np
from jaxtyping import Float, Float32, UInt8

from dbm_jax.corpora.synthetic.appearance import Appearance

_MAX_RENDER_WIDTH = 80
"""Wider frames are rendered at this width and upsampled, which is faster and also blurs them."""

_CHUNK_FRAMES = 12  # Small enough that the intermediate arrays stay in the CPU cache.
_EDGE_WIDTH = 0.035
_SENSOR_NOISE_STD = 5.0

type _Frames = Float32[np.ndarray, "T H W"]


def render_frames(
    face: Appearance,
    poses: Float[np.ndarray, "T articulators"],
    rng: np.random.Generator,
    *,
    fps: float,
    size: tuple[int, int],
) -> UInt8[np.ndarray, "T H W"]:
    """Renders one greyscale frame per pose, with random head motion, exposure and sensor noise.

    Args:
        face: The speaker's appearance.
        poses: The fields of a `MouthPose` for each frame.
        rng: The source of the random motion, exposure and noise.
        fps: The frame rate, which scales the head motion.
        size: The height and width of a frame.
    """
    import cv2

    width = min(size[1], _MAX_RENDER_WIDTH)
    render_size = round(size[0] * width / size[1]), width
    x, y = _sample_face_coordinates(face, np.arange(len(poses)) / fps, render_size, rng)
    chunks = (slice(start, start + _CHUNK_FRAMES) for start in range(0, len(poses), _CHUNK_FRAMES))
    poses = poses.astype(np.float32)
    frames = np.concatenate([_render_mouth(face, poses[c], x[c], y[c]) for c in chunks])
    frames *= (1 + face.light_gradient * x) * (255 * rng.uniform(0.9, 1.1))
    frames += _SENSOR_NOISE_STD * rng.standard_normal(frames.shape, np.float32)
    quantized = np.clip(frames, 0, 255).astype(np.uint8)
    return np.stack([cv2.resize(frame, size[::-1]) for frame in quantized])


def _sample_face_coordinates(
    face: Appearance,
    times: Float[np.ndarray, " T"],
    size: tuple[int, int],
    rng: np.random.Generator,
) -> tuple[_Frames, _Frames]:
    """Returns each pixel's face coordinates, under a random head offset and sinusoidal motion."""
    phases = times[:, None, None] * rng.uniform(0.2, 1.5, (3, 3)) + rng.uniform(size=(3, 3))
    motion = 0.008 * np.sin(2 * np.pi * phases).sum(axis=-1) + rng.normal(0, 0.02, 3)
    head_poses = (motion + np.array([face.x, face.y, face.tilt])).astype(np.float32)
    center_x, center_y, tilt = head_poses.T[..., None, None]
    rows, columns = ((2 * np.arange(n, dtype=np.float32) + 1 - n) / size[1] for n in size)
    scale = face.scale * rng.uniform(0.97, 1.03)
    x, y = (columns - center_x) / scale, (rows[:, None] - center_y) / scale
    return x + tilt * y, y - tilt * x


def _render_mouth(
    face: Appearance, poses: Float32[np.ndarray, "T articulators"], x: _Frames, y: _Frames
) -> _Frames:
    """Composites the skin, the lips, and the oral cavity with its tongue and teeth."""
    opening, spreading, rounding, teeth, tongue = poses.T[..., None, None]
    aperture = face.max_opening * np.maximum(opening, 0)
    width_factor = 1 + face.width_gain * (0.35 * spreading - 0.15 * rounding - 0.15)
    mouth_x = x / (face.mouth_width * width_factor)  # The mouth corners are at -1 and 1.
    mouth_x2 = np.square(mouth_x)
    mouth_y = y + face.smile * np.minimum(mouth_x2, 1.5)
    gap = aperture * (1 - mouth_x2) * (1 + face.squareness * mouth_x2)
    gap *= 1 + face.skew * np.clip(mouth_x, -1, 1)
    inner_top, inner_bottom = -face.upper_lip_fraction * gap, (1.2 - face.upper_lip_fraction) * gap
    fullness = (1 + 0.5 * rounding + np.minimum(opening, 0)) * (1 - mouth_x2 / 1.35)
    cupid_bow = 1 - face.cupid_bow_depth / (1 + 40 * mouth_x2)
    outer_top = inner_top - face.upper_lip_thickness * fullness * cupid_bow
    outer_bottom = inner_bottom + face.lower_lip_thickness * fullness

    frames = _render_skin(face, x, y, lip_bottom=outer_bottom)
    frames *= _compute_hair_shading(face, x, y, aperture=aperture)
    highlight = 1 - 4 * mouth_x2 - 400 * np.square(y - (inner_bottom + outer_bottom) / 2)
    lip_shading = 0.82 + 0.16 * _soft_step(mouth_y) + face.gloss * np.maximum(highlight, 0)
    lips = face.skin_intensity * face.lip_brightness * lip_shading
    _blend_layer(frames, _soft_band(outer_top, mouth_y, outer_bottom), lips)

    tongue_mask = _soft_step(mouth_y - inner_bottom * (1 - 0.9 * tongue))
    cavity = face.cavity_intensity + face.tongue_intensity * (
        tongue_mask * np.clip(2 * tongue, 0, 1)
    )
    upper_teeth_edge = inner_top + face.teeth_length * teeth
    lower_teeth_height = 0.12 * np.maximum(teeth - 0.6, 0) + face.lower_teeth_exposure * gap
    teeth_mask = 1 - _soft_band(upper_teeth_edge, mouth_y, inner_bottom - lower_teeth_height)
    enamel = (
        face.teeth_intensity * (1 - 0.5625 * mouth_x2) * (1 - face.teeth_gaps * np.cos(22 * x) ** 8)
    )
    _blend_layer(
        cavity, teeth_mask * np.clip(2 * teeth, 0, 1) * _soft_step(aperture - 0.02), enamel
    )
    cavity_mask = _soft_band(inner_top, mouth_y, inner_bottom + 0.012)
    _blend_layer(frames, cavity_mask * _soft_step(0.2 * (1 - mouth_x2)), cavity)
    return frames


def _render_skin(face: Appearance, x: _Frames, y: _Frames, *, lip_bottom: _Frames) -> _Frames:
    """Renders textured skin with stubble, nostrils, the lower lip's shadow and nasolabial folds."""
    a, b, c, d = np.random.default_rng(face.texture_seed).uniform(4, 16, 4).tolist()
    shading = 1 + 0.04 * np.sin(a * x + b * y + c) * np.sin(c * x - d * y + a)
    shading -= face.stubble * _soft_step(0.3 * (y + 0.4 - 0.5 * x * x))
    shading -= 0.5 * _soft_step(
        0.07 - 8 * np.square(np.abs(x) - 0.17) - 20 * np.square(y + face.nose_height)
    )
    shading -= 0.1 * np.maximum(1 - 6 * x * x - 120 * np.square(y - lip_bottom - 0.1), 0)
    fold_distance = np.abs(x) - face.mouth_width - 0.2 + 0.9 * np.square(y - 0.1)
    shading -= face.nasolabial_depth * np.maximum(1 - 12 * np.abs(fold_distance), 0)
    return face.skin_intensity * shading


def _compute_hair_shading(
    face: Appearance, x: _Frames, y: _Frames, *, aperture: _Frames
) -> _Frames:
    """Returns the gain for freckles, moustache and beard, which move with the upper lip and jaw."""
    jaw_mask = _soft_step(0.1 * y)
    skin_y = y - aperture * (jaw_mask - face.upper_lip_fraction) * np.maximum(1 - x * x, 0)
    a, b, c, d = np.random.default_rng([face.texture_seed, 1]).uniform(15, 45, 4).tolist()
    texture = np.sin(a * x + 3 * np.sin(b * skin_y / 3)) * np.sin(c * skin_y / 2 + np.sin(d * x))
    above_lip = -skin_y - 0.6 * face.upper_lip_thickness + 0.35 * x * x
    moustache_mask = _soft_step(above_lip) * _soft_step(0.4 * (face.moustache_height - above_lip))
    moustache_mask *= _soft_step(0.2 * (face.mouth_width + 0.05 - np.abs(x)))
    beard_mask = _soft_step(0.2 * (skin_y - face.lower_lip_thickness - 0.15 + 0.5 * x * x))
    darkness = np.clip(face.moustache * moustache_mask + face.beard * beard_mask, -0.3, 0.75)
    return 1 - darkness * (1 + 0.3 * texture) + face.freckles * texture


def _soft_step(distance: _Frames) -> _Frames:
    """Returns an anti-aliased indicator of `distance > 0`."""
    return np.clip(distance / _EDGE_WIDTH + 0.5, 0, 1)


def _soft_band(low: _Frames, y: _Frames, high: _Frames) -> _Frames:
    """Returns an anti-aliased indicator of `low < y < high`."""
    return np.maximum(_soft_step(y - low) - _soft_step(y - high), 0)


def _blend_layer(frames: _Frames, alpha: _Frames, layer: _Frames) -> None:
    """Alpha-blends `layer` into `frames` in place."""
    frames += alpha * (layer - frames)
