"""The `align` and `features` commands, which export alignments and features to other tools."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from absl import logging

from dbm_jax import storage
from dbm_jax.commands import common
from dbm_jax.commands.common import Arguments
from dbm_jax.errors import InputError
from dbm_jax.formats import timings
from dbm_jax.formats.trn import escape_field

if TYPE_CHECKING:
    import numpy as np

    from dbm_jax import Recognizer, Transcript
    from dbm_jax.corpora import Corpus, Utterance

_KALDI_FILES = "feats.ark", "feats.scp", "utt2num_frames", "frame_shift"


def align_transcripts(arguments: Arguments) -> int:
    """Force-align the words and phones of a transcript to a video, or those of a whole corpus."""
    if (arguments.text is None) == (arguments.out is None):
        raise InputError("align requires either a VIDEO and its TEXT, or a CORPUS and --out=DIR")
    if arguments.out:
        return _align_corpus(arguments)
    recognizer = _load_aligner(arguments, [arguments.text])

    def align_video(video: str) -> str:
        utterance = _make_utterance(arguments, video)
        alignment = _force_align(arguments, recognizer, utterance, arguments.text)
        intervals = alignment.phones if arguments.phones else alignment.words
        match arguments.format:
            case "json":
                return common.format_json(recognizer, video, alignment)
            case "srt":
                text = alignment.to_srt(by_word=True)
            case "textgrid":
                text = _format_textgrid(recognizer, utterance, alignment)
            case "ctm":
                text = timings.format_ctm(Path(video).stem, intervals)
            case _:
                text = "".join(
                    f"{start:.2f}\t{end:.2f}\t{unit}\n" for unit, start, end in intervals
                )
        return text.removesuffix("\n")

    return common.process_videos(arguments, align_video)


def export_features(arguments: Arguments) -> int:
    """Write each video's feature frames in NumPy, Kaldi or HTK format."""
    import numpy as np

    from dbm_jax.formats import htk

    names = _make_output_names(arguments.videos)
    if arguments.format == "kaldi":
        return _export_kaldi_features(arguments, names)
    paths = {video: arguments.out / f"{name}.{arguments.format}" for video, name in names.items()}
    storage.check_outputs(paths.values())
    recognizer = common.load_recognizer(arguments)
    _check_inputs_not_overwritten(arguments, recognizer, paths)

    def export_video(video: str) -> str:
        frames, rate = recognizer.timed_features(video, **common.get_sidecar_paths(arguments))
        buffer = io.BytesIO()
        if arguments.format == "npy":
            np.save(buffer, frames)
            logging.log_first_n(logging.INFO, "The feature rate is %g frames per second.", 1, rate)
        else:
            buffer.write(htk.encode(frames, rate))
        storage.write_output(paths[video], buffer.getvalue())
        return str(paths[video])

    return common.process_videos(arguments, export_video)


def _check_inputs_not_overwritten(
    arguments: Arguments, recognizer: Recognizer, output_paths: dict[str, Path]
) -> None:
    """Refuses to replace the model's precomputed input features, even if dbm_jax wrote them."""
    from dbm_jax.recognition import inputs

    if not inputs.get_source(recognizer.scorer, "features"):
        return
    for video, path in output_paths.items():
        input_path = inputs.resolve_features_path(_make_utterance(arguments, video))
        if input_path.resolve() == path.resolve():
            raise InputError(f"{path}: holds the input features of {video}; choose another --out")


def _align_corpus(arguments: Arguments) -> int:
    """Writes a TextGrid file for each utterance, or one CTM file for each tier."""
    from dbm_jax import corpora

    if arguments.format not in ("textgrid", "ctm") or arguments.audio or arguments.features:
        raise InputError(
            "aligning a corpus requires --format=textgrid or ctm, and no --audio or --features"
        )
    corpus = corpora.read(arguments.videos[0])
    utterances = {utterance.name: utterance for utterance in corpus.utterances}
    stems, alignments = _make_corpus_output_names(corpus), {}
    if arguments.format == "ctm":
        paths = {tier: arguments.out / f"{tier}.ctm" for tier in ("words", "phones")}
    else:
        paths = {name: arguments.out / f"{stem}.TextGrid" for name, stem in stems.items()}
    storage.check_outputs(paths.values())
    texts = {name: u.display_text or u.text for name, u in utterances.items()}
    recognizer = _load_aligner(arguments, list(texts.values()))

    def align_video(name: str) -> str | None:
        alignment = _force_align(arguments, recognizer, utterances[name], texts[name])
        if arguments.format == "ctm":
            alignments[name if corpus.layout == "kaldi" else stems[name]] = alignment
            return None
        storage.write_output(paths[name], _format_textgrid(recognizer, utterances[name], alignment))
        return str(paths[name])

    status = common.process_videos(arguments, align_video, list(utterances))
    for tier, path in paths.items() if alignments else ():
        lines = (
            timings.format_ctm(name, getattr(alignments[name], tier))
            for name in sorted(alignments, key=escape_field)
        )
        storage.write_output(path, "".join(lines))
        print(path)
    return status


def _load_aligner(arguments: Arguments, texts: Sequence[str]) -> Recognizer:
    """Loads the model, and adds each out-of-vocabulary word of `texts` that has a pronunciation.

    A word with no pronunciation is an error only for the utterances that contain it.
    """
    from dbm_jax.corpora import dictionary
    from dbm_jax.recognition import oov

    recognizer = common.load_recognizer(arguments)
    words = (word for text in texts for word in recognizer.normalize_text(text).split())
    oov_words = recognizer.unknown(words)
    pronunciations = dictionary.look_up_pronunciations(oov_words, path=arguments.dictionary)
    return oov.add_pronunciations(recognizer, pronunciations) if pronunciations else recognizer


def _make_utterance(arguments: Arguments, video: str) -> Utterance:
    from dbm_jax.recognition import inputs

    return inputs.make_utterance(video, **common.get_sidecar_paths(arguments))


def _force_align(
    arguments: Arguments, recognizer: Recognizer, utterance: Utterance, text: str
) -> Transcript:
    alignment = recognizer.align_utterance(utterance, text, reject=not arguments.guess)
    if not alignment.words and arguments.format != "json":
        stream = "video" if recognizer.requires_video else "recording"
        raise InputError(
            f"{utterance.location}: the text does not fit the {stream}; --guess aligns it anyway"
        )
    return alignment


def _format_textgrid(recognizer: Recognizer, utterance: Utterance, alignment: Transcript) -> str:
    from dbm_jax.recognition import inputs

    clip = inputs.load_utterance(recognizer.scorer, recognizer.roi, utterance)
    frame_count = inputs.count_frames(recognizer.scorer, clip, recognizer.roi.fps)
    tiers = {"words": alignment.words, "phones": alignment.phones}
    return timings.format_textgrid(tiers, frame_count / recognizer.roi.fps)


def _export_kaldi_features(arguments: Arguments, names: dict[str, str]) -> int:
    """Writes one archive, sorted by key, and the files that index it in a Kaldi data directory."""
    from dbm_jax.formats import ark

    storage.check_outputs(arguments.out / name for name in _KALDI_FILES)
    recognizer = common.load_recognizer(arguments)
    keys = {video: escape_field(name) for video, name in names.items()}
    videos = [video for _, video in sorted({key: video for video, key in keys.items()}.items())]
    path, tables = arguments.out.absolute() / "feats.ark", {"feats.scp": "", "utt2num_frames": ""}

    def compute_features(video: str) -> tuple[np.ndarray, float]:
        return recognizer.timed_features(video, **common.get_sidecar_paths(arguments))

    def append_features(video: str, features: tuple[np.ndarray, float]) -> None:
        key, (frames, rate) = keys[video], features
        tables["feats.scp"] += f"{key} {path}:{ark.append_matrix(archive, key, frames)}\n"
        tables["utt2num_frames"] += f"{key} {len(frames)}\n"
        tables["frame_shift"] = f"{1 / rate:g}\n"

    with storage.open_output(path) as archive:
        status = common.process_videos(arguments, compute_features, videos, append_features)
        if not tables["feats.scp"]:
            raise InputError(f"{path}: not written, since no video could be read")
    for name, content in tables.items():
        storage.write_output(arguments.out / name, content)
    print(arguments.out / "feats.scp")
    return status


def _make_corpus_output_names(corpus: Corpus) -> dict[str, str]:
    """Returns a unique output name for each utterance name: its file's, with a segment's times.

    A Kaldi corpus in which utterances share a file uses their ids instead.
    """
    from dbm_jax.formats.features import split_specifier

    paths = {u.name: str(u.path) for u in corpus.utterances}
    files = {split_specifier(path)[0] for path in paths.values()}
    if corpus.layout == "kaldi" and len(files) < len(paths):
        return {name: quote(name, safe="") for name in paths}
    stems = _make_output_names(list(paths.values()))
    return {u.name: stems[paths[u.name]] + u.interval.suffix for u in corpus.utterances}


def _make_output_names(videos: Sequence[str]) -> dict[str, str]:
    """Returns a unique name for each video: its stem, or else its path below the common parent."""
    paths = {video: Path(os.path.abspath(storage.expand_path(video))) for video in videos}  # noqa: PTH100
    distinct = set(paths.values())
    if len({path.stem.casefold() for path in distinct}) == len(distinct):
        return {video: path.stem for video, path in paths.items()}
    parent = os.path.commonpath([path.parent for path in distinct])
    keep_suffix = len({str(path.with_suffix("")).casefold() for path in distinct}) < len(distinct)
    return {
        video: (path if keep_suffix else path.with_suffix("")).relative_to(parent).as_posix()
        for video, path in paths.items()
    }
