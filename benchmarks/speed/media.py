"""Speed and stability of mouth cropping on GRID, from files and live, and on a long 1080p video.

python -m benchmarks.speed.media GRID/SPEAKER [--clips=100] [--minutes=10]
"""

import argparse
import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.common import time_call
from benchmarks.video_variants import write_long_video
from dbm_jax.media import LiveCropper, Pose, Roi, iter_crops, read_crops, read_mfcc
from dbm_jax.media.crops import FACE_PIXELS, locate_mouths
from dbm_jax.media.face import MOUTH
from dbm_jax.media.frames import read_frames
from dbm_jax.media.geometry import Viewport

_ROI = Roi()
_FACE_VIEWPORT = Viewport(FACE_PIXELS, FACE_PIXELS, FACE_PIXELS)
_CAMERA_VIEWPORT, _CAMERA_FPS = Viewport(1280, 720, 2), 30


def report_file_speed(paths):
    clips, duration = time_call(lambda: [read_crops(path, _ROI) for path in paths])
    video_seconds = sum(map(len, clips)) / _ROI.fps
    print(f"decode and crop: {video_seconds / duration.cpu:.0f}x real time per core")
    read_mfcc(paths[0])  # The first call imports librosa.
    _, duration = time_call(lambda: list(map(read_mfcc, paths)))
    print(f"audio to MFCCs: {video_seconds / duration.cpu:.0f}x real time per core")


def report_stability(paths):
    """Prints the crop's jitter within clips, and its registration error between clips.

    Jitter is the standard deviation of white noise that has the same second differences as the
    crop's trajectory. Both figures include the speaker's real motion.
    """
    mean_faces, jitter_variances = [], []
    for path in paths:
        tracked = [(frame, pose) for frame, pose, _ in locate_mouths(path, _ROI) if pose]
        faces = [frame.warp_to_viewport(pose, _FACE_VIEWPORT) for frame, pose in tracked[::4]]
        mean_faces.append(np.mean(faces, 0, dtype=np.float32))
        face_width = abs(tracked[0][1].axis)
        trajectory = np.array([pose.to_image(MOUTH) for _, pose in tracked]) / face_width
        jitter_variances.append(FACE_PIXELS**2 * np.mean(np.abs(np.diff(trajectory, 2)) ** 2) / 6)
    print(f"jitter within a clip: {np.sqrt(np.mean(jitter_variances)):.2f} crop pixels")
    reference = np.mean(mean_faces, axis=0)
    errors = np.array([compute_registration_error(face, reference) for face in mean_faces])
    labels = "pixels across", "pixels down", "% of scale", "degrees of tilt"
    for label, column in zip(labels, errors.T, strict=True):
        median, p95, maximum = np.percentile(np.abs(column), [50, 95, 100])
        print(f"between clips, {label}: median {median:.2f}, 95% {p95:.2f}, maximum {maximum:.1f}")


def compute_registration_error(face, reference):
    """Returns the mouth's x and y offsets in pixels, the scale error in %, and the tilt in degrees.

    They come from an affine map of `face` to `reference`, fitted by ECC from the brows to the nose.
    """
    mask = np.zeros(face.shape, np.uint8)
    mask[35:118, 25:135] = 1
    initial, criteria = np.eye(2, 3, dtype=np.float32), (3, 30, 1e-4)
    _, warp = cv2.findTransformECC(face, reference, initial, cv2.MOTION_AFFINE, criteria, mask, 5)
    mouth = FACE_PIXELS * np.array([0.5, 0.5 + MOUTH.imag])
    scale, tilt = np.sqrt(np.linalg.det(warp[:, :2])), (warp[1, 0] - warp[0, 1]) / 2
    return [*(warp @ [*mouth, 1] - mouth), 100 * (scale - 1), np.degrees(tilt)]


def report_live_speed(paths):
    """Streams `paths` as 720p RGB at 30 fps: upright, and upside down so that no face is found."""
    for label, axis in (("a face", 1), ("no face", -1)):
        cropper, cpu_seconds = LiveCropper(_ROI), []
        frames = (frame for path in paths for frame in read_frames(path, image_fps=_ROI.fps))
        for index, frame in enumerate(frames):
            gray = frame.warp_to_viewport(Pose(frame.size / 2, axis), _CAMERA_VIEWPORT)
            image = cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB)
            cpu_seconds.append(time_call(cropper.push, image, index / _CAMERA_FPS)[1].cpu)
        print(f"live 720p, {label}: {np.mean(cpu_seconds) * _CAMERA_FPS:.1%} of a core")


def report_live_offset(paths):
    """Prints the distance between the mouth positions from live tracking and from file tracking."""
    distances = []
    for path in paths:
        cropper = LiveCropper(_ROI)
        for frame, pose, _ in locate_mouths(path, _ROI):
            cropper.push(frame.resize(*frame.pixels.shape[::-1]), frame.time)
            if pose and cropper.pose:
                offset = cropper.pose.to_image(MOUTH) - pose.to_image(MOUTH)
                distances.append(abs(offset) / abs(pose.axis))
    median, p95 = FACE_PIXELS * np.percentile(distances, [50, 95])
    print(f"live against a file, crop pixels: median {median:.2f}, 95% {p95:.2f}")


def report_long_video(path):
    """Prints the cost of cropping `path`. Call it in a new process, to isolate the peak memory."""
    crop_count, (wall, cpu) = time_call(lambda: sum(map(len, iter_crops(path, _ROI))))
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    with av.open(path) as container:
        frame_count = container.streams.video[0].frames
    assert crop_count == frame_count, f"expected {frame_count} crops, got {crop_count}"
    print(
        f"{frame_count / _ROI.fps:.0f} s of 1080p: {wall:.0f} s, {cpu:.0f} CPU s, "
        f"peak {peak_megabytes:.0f} MB"
    )


def main():
    # `common.parse_flags` would import JAX, whose memory a subprocess's peak would inherit.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speaker", type=Path, help="a directory of one GRID speaker's videos")
    parser.add_argument("--clips", type=int, default=100)
    parser.add_argument("--minutes", type=float, default=10, help="of 1080p video; 0 for none")
    flags = parser.parse_args()
    paths = sorted(flags.speaker.glob("[a-z]*.mp[4g]"))
    if not paths:
        parser.error(f"{flags.speaker}: no .mp4 or .mpg files")
    paths = paths[:: max(1, len(paths) // flags.clips)][: flags.clips]
    report_file_speed(paths)
    report_stability(paths)
    report_live_speed(paths[:10])
    report_live_offset(paths[:20])
    if flags.minutes:
        with tempfile.TemporaryDirectory() as directory:
            long_video = write_long_video(paths, flags.minutes, Path(directory))
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(report_long_video, long_video).result()


if __name__ == "__main__":
    main()
