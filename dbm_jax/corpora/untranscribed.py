"""Reads and filters untranscribed clips, for pretraining and self-training."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from dbm_jax import storage
from dbm_jax.corpora import identity, kaldi, layouts, manifest
from dbm_jax.corpora.corpus import SPLIT_NAMES, Corpus, Utterance
from dbm_jax.errors import InputError
from dbm_jax.media.files import is_video
from dbm_jax.media.intervals import WHOLE


def read(path: str | Path) -> Corpus:
    """Reads clips without requiring transcripts. Test clips keep the split "test".

    Args:
        path: Any corpus, a manifest with only a `video` column, or any directory tree of videos.

    Raises:
        InputError: `path` has no clips, or a list of test clips under it is malformed.
    """
    root = storage.expand_path(path).absolute()
    for file in (root, root / manifest.DEFAULT_NAME):
        if file.is_file():
            return manifest.read(file, transcribed=False)
    if not root.is_dir() or (root / manifest.SYNTHETIC_NAME).is_file():
        return layouts.read(root)
    if kaldi.find_data_directories(root, transcribed=False):
        return kaldi.read(root, transcribed=False)
    files = layouts.list_files(root)
    if corpus := layouts.read_registered_layout(root, files):
        return corpus
    if not (videos := list(filter(is_video, files))):
        return layouts.read(root)
    test_videos, utterances = _find_listed_test_videos(files), []
    for video in videos:
        name = video.relative_to(root)
        is_test = video.resolve() in test_videos or _is_test_directory(name.parts[0])
        utterances.append(Utterance(name.as_posix(), video, "", split="test" if is_test else ""))
    return Corpus("videos", root, tuple(utterances))


def exclude_utterances(
    corpus: Corpus, utterances: Iterable[Utterance], speakers: Collection[str]
) -> Corpus:
    """Returns `corpus` without `speakers`, `utterances`, or copies or overlaps of those."""
    excluded = identity.OverlapIndex(map(identity.compute_fingerprint, utterances))
    remaining = (
        u
        for u in corpus.utterances
        if u.speaker not in speakers and identity.compute_fingerprint(u) not in excluded
    )
    return dataclasses.replace(corpus, utterances=tuple(remaining))


def split_long_videos(corpus: Corpus, output_directory: Path) -> Corpus:
    """Replaces each long video by segments in `output_directory`, to bound the memory per clip."""
    from dbm_jax.media.splitting import split_video  # FFmpeg is slow to import.

    def split_utterance(utterance: Utterance) -> Iterator[Utterance]:
        videos: Sequence[Path | None] = [utterance.video]
        if is_video(utterance.path) and not utterance.audio and utterance.interval == WHOLE:
            with contextlib.suppress(InputError):  # It is reported when the frames are decoded.
                videos = split_video(utterance.path, output_directory)
        for index, video in enumerate(videos, 1):
            name = f"{utterance.name}, piece {index}" if len(videos) > 1 else utterance.name
            yield dataclasses.replace(utterance, name=name, video=video)

    segments = (segment for u in corpus.utterances for segment in split_utterance(u))
    return dataclasses.replace(corpus, utterances=tuple(segments))


def _find_listed_test_videos(files: Collection[Path]) -> set[Path]:
    """Returns the videos that manifests and Kaldi data directories among `files` mark as test."""
    scp_directories = {file.parent for file in files if file.suffix == ".scp"}
    sources = {d.parent for d in scp_directories if _is_test_directory(d.name)}
    sources |= {file for file in files if file.name == manifest.DEFAULT_NAME}
    videos: set[Path] = set()
    for source in sorted(sources):
        read_source = kaldi.read if source.is_dir() else manifest.read
        try:
            utterances = read_source(source, transcribed=False).utterances
        except InputError as error:
            raise InputError(f"cannot tell which clips are test clips: {error}") from error
        videos.update(u.path.resolve() for u in utterances if u.split == "test")
    return videos


def _is_test_directory(name: str) -> bool:
    return SPLIT_NAMES.get(name.lower()) == "test"
