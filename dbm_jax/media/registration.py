"""Sub-pixel registration of the rigid part of a face between frames."""

import cv2
import numpy as np
from jaxtyping import Float32

from dbm_jax.media.geometry import Frame, GreyImage, Pose, Viewport

# The patch spans brow to nose. It excludes the lips, so that speech does not move the crop.
_PATCH = Viewport(44, 30, 56, -0.09j)
_SEARCH_REGION = Viewport(88, 74, _PATCH.density, _PATCH.centre)
_MIN_CORRELATION = 0.7
_MAX_ITERATIONS = 8
_MAX_AXIS_CHANGE = 0.3  # A larger relative change of scale and roll is divergence.
_TOLERANCE = 0.004  # Face widths. The error after an update this small is several times smaller.


class Template:
    """A reference patch of a face, to which later frames are aligned.

    Alignment is inverse-compositional Lucas-Kanade (Baker and Matthews 2004) over translation,
    scale and roll. With J the Jacobian of the template T with respect to these four parameters, the
    update for a patch I is

        p = J⁺ (I - T).

    Patches are normalised, so the illumination may change.
    """

    def __init__(self, frame: Frame, pose: Pose) -> None:
        self._pixels = frame.warp_to_viewport(pose, _PATCH)
        self._patch = _normalize_patch(self._pixels)
        y_gradient, x_gradient = np.gradient(self._patch.reshape(_PATCH.height, _PATCH.width))
        y, x = np.mgrid[: _PATCH.height, : _PATCH.width] / _PATCH.density
        points = _PATCH.to_face(0.5, 0.5) + x + 1j * y
        centre_gradient = (x_gradient + 1j * y_gradient) * _PATCH.density
        axis_gradient = centre_gradient * points.conj()
        terms = [centre_gradient.real, centre_gradient.imag, axis_gradient.real, axis_gradient.imag]
        terms += [self._patch, np.ones_like(y), y, x]  # Nuisance terms for the illumination.
        jacobian = np.stack([term.ravel() for term in terms])
        covariance = np.linalg.pinv(np.einsum("in,jn->ij", jacobian, jacobian))
        self._pseudoinverse = np.einsum("ij,jn->in", covariance[:4], jacobian).astype(np.float32)

    def locate_face(self, frame: Frame, initial_pose: Pose) -> Pose | None:
        """Returns the pose near `initial_pose`, or None if the face is occluded or has changed."""
        pose = self._refine_pose(frame, initial_pose)
        return pose or self._refine_pose(frame, self._search_translation(frame, initial_pose))

    def _refine_pose(self, frame: Frame, initial_pose: Pose) -> Pose | None:
        pose = initial_pose
        for _ in range(_MAX_ITERATIONS):
            patch = _normalize_patch(frame.warp_to_viewport(pose, _PATCH))
            # J⁺ T = 0 for these four parameters, because T is a column of J.
            x, y, scale, roll = (self._pseudoinverse @ patch).tolist()
            pose = pose.compose(Pose(complex(x, y), complex(1 + scale, roll)).inverse())
            if abs(pose.axis / initial_pose.axis - 1) > _MAX_AXIS_CHANGE:
                return None
            if max(abs(complex(x, y)), abs(complex(scale, roll)) / 2) < _TOLERANCE:
                return pose if patch @ self._patch > _MIN_CORRELATION else None
        return None

    def _search_translation(self, frame: Frame, pose: Pose) -> Pose:
        """Shifts `pose` to the best whole-pixel match, for motion too large for gradients."""
        region = frame.warp_to_viewport(pose, _SEARCH_REGION)
        left, top = cv2.minMaxLoc(cv2.matchTemplate(region, self._pixels, cv2.TM_CCOEFF_NORMED))[3]
        centre = _SEARCH_REGION.to_face(left + _PATCH.width / 2, top + _PATCH.height / 2)
        return pose.compose(Pose(centre - _PATCH.centre, 1))


def _normalize_patch(pixels: GreyImage) -> Float32[np.ndarray, " pixels"]:
    """Smooths and flattens `pixels`, and scales them to zero mean and unit norm."""
    patch: np.ndarray = cv2.GaussianBlur(pixels.astype(np.float32), (5, 5), 0).ravel()
    patch -= patch.sum() / patch.size
    return patch / (float(patch @ patch) ** 0.5 + 1e-3)
