import cv2
import numpy as np
import pytest

from dbm_jax.media.geometry import Frame, Pose, Viewport, smooth_poses

PATTERN = cv2.resize(np.uint8([[20, 90, 160], [240, 200, 50]]), (64, 48))


@pytest.mark.parametrize("scale", [1, 3, 8])
def test_warp_is_invariant_to_stored_resolution_and_orientation(scale):
    stored = np.ascontiguousarray(np.rot90(cv2.resize(PATTERN, (64 * scale, 48 * scale))))
    frame = Frame(0, stored, column_step=1j / scale, row_step=-1 / scale)
    assert frame.size == pytest.approx(64 + 48j)
    view = frame.warp_to_viewport(Pose(40 + 20j, 1), Viewport(20, 16, 1))
    np.testing.assert_allclose(view, PATTERN[12:28, 30:50], atol=2)


def test_composition_applies_the_inner_pose_first():
    outer, inner = Pose(3 + 4j, 2j), Pose(1, 0.5)
    assert outer.compose(inner).to_image(2) == 3 + 8j
    assert outer.inverse().compose(outer) == pytest.approx((0, 1))


def test_smoothing_changes_the_axis_but_not_the_centre():
    poses = [Pose(index**2, 100 + (-1) ** index) for index in range(25)]
    smoothed = smooth_poses([index / 25 for index in range(25)], poses)
    assert [pose.centre for pose in smoothed] == [pose.centre for pose in poses]
    assert smoothed[12].axis == pytest.approx(100, abs=0.01)
