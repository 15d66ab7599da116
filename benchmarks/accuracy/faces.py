"""Face detection rate for each ethnic group, in poor lighting and in close-up.

    python -m benchmarks.accuracy.faces FACES [--only=CONDITION,CONDITION] [--half=tuning|other]

FACES holds photographs, and `mouths.csv` with the columns image, group, left_x, left_y, right_x
and right_y. Each photograph becomes a short clip. It counts as detected if the face is tracked in
the last four frames, and the last estimate of the lips is within 15% of the mouth's width.
Settings were tuned on the first, third, fifth... photograph. The rest are the other half.
"""

import csv

import cv2
import numpy as np

from benchmarks import common, lighting
from dbm_jax.media import face, tracking
from dbm_jax.media.geometry import Frame, Pose, Viewport

CLOSE_UP = Viewport(640, 480, 480, -0.04 + 0.15j)
"""From the brows to below the chin."""

_CONDITIONS = ("plain", *lighting.CONDITIONS, "close_up")
_MAX_ERROR = 0.15
_FRAME_COUNT, _TRACKED_FRAME_COUNT = 8, 4
_FACE_WIDTH = 165  # Approximate pixels, in the Face Research Lab London Set at 450x450.


def render_clip(photo, pose, condition):
    """Returns the frames of `photo` under `condition`, and the pose of the face in them."""
    if condition == "plain":
        return [photo] * _FRAME_COUNT, pose
    if condition == "close_up":
        center = complex(CLOSE_UP.width, CLOSE_UP.height) / 2
        close_up_pose = Pose(center - CLOSE_UP.centre * CLOSE_UP.density, CLOSE_UP.density)
        return [Frame(0, photo).warp_to_viewport(pose, CLOSE_UP)] * _FRAME_COUNT, close_up_pose
    indices = range(_FRAME_COUNT)
    return [lighting.apply_lighting(condition, photo, pose, index) for index in indices], pose


def compute_lip_error(directory, row, condition):
    """Returns the lips' position error as a fraction of the mouth's width, or inf with no face."""
    left, right = (
        complex(float(row[f"{corner}_x"]), float(row[f"{corner}_y"]))
        for corner in ("left", "right")
    )
    photo = cv2.imdecode(np.fromfile(directory / row["image"], np.uint8), cv2.IMREAD_GRAYSCALE)
    photo_pose = Pose((left + right) / 2 - face.LIPS * _FACE_WIDTH, _FACE_WIDTH)
    images, expected = render_clip(photo, photo_pose, condition)
    frames = (Frame(index / 25, image) for index, image in enumerate(images))
    poses = [pose for _, pose in tracking.track_face(frames)]
    if not all(poses[-_TRACKED_FRAME_COUNT:]):
        return np.inf
    mouth_width = abs(right - left) * abs(expected.axis / photo_pose.axis)
    return abs(poses[-1].to_image(face.LIPS) - expected.to_image(face.LIPS)) / mouth_width


def main():
    flags = common.parse_flags(__doc__, "faces", only=",".join(_CONDITIONS), half="")
    if flags.half not in ("", "tuning", "other"):
        raise SystemExit(f"--half must be tuning or other, got {flags.half!r}")
    with (flags.faces / "mouths.csv").open(encoding="utf-8", newline="") as file:
        rows = [
            row | {"half": "other" if index % 2 else "tuning"}
            for index, row in enumerate(csv.DictReader(file))
        ]
    rows = [row for row in rows if flags.half in ("", row["half"])]
    groups, halves = (np.array([row[key] for row in rows]) for key in ("group", "half"))
    masks = {group: groups == group for group in sorted(set(groups))}
    masks |= {"all": groups != "", "other half": halves == "other"}
    print("condition", *masks, "median error %", sep=" | ")
    for condition in common.select_names(flags.only, _CONDITIONS):
        errors = np.array([compute_lip_error(flags.faces, row, condition) for row in rows])
        counts = (f"{sum(errors[mask] <= _MAX_ERROR)}/{sum(mask)}" for mask in masks.values())
        print(condition, *counts, f"{100 * np.median(errors):.1f}", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
