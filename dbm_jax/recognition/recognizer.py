"""The user-facing interface of a trained model."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from dbm_jax import media, pipeline
from dbm_jax.corpora import Utterance
from dbm_jax.corpora.text import remove_tags
from dbm_jax.engine import executor
from dbm_jax.errors import InputError
from dbm_jax.hmm.hypotheses import Hypothesis
from dbm_jax.pipeline import Clip
from dbm_jax.recognition import inputs, oov, serialization
from dbm_jax.recognition.confidence import MIN_ALIGNMENT_CONFIDENCE
from dbm_jax.recognition.decoding import Search
from dbm_jax.recognition.inputs import File, make_utterance
from dbm_jax.recognition.model import Model
from dbm_jax.recognition.rejection import RejectionReason
from dbm_jax.recognition.streaming import CropStream, FrameStream
from dbm_jax.recognition.transcript import Alternative, Transcript
from dbm_jax.storage import expand_path

_STEP_FRAMES = 256
"""The frames at `roi.fps` by which endpointing advances through a recording without video."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Recognizer(Model):
    """A trained model, as returned by `dbm_jax.train` and `dbm_jax.load`. It is thread-safe.

    Example:
        recognizer = dbm_jax.load("model")
        transcript = recognizer.transcribe("clip.mp4")
        print(transcript.text, transcript.confidence)
    """

    def transcribe(
        self,
        video: File,
        *,
        audio: File | None = None,
        features: File | None = None,
        reject: bool = True,
        strictness: float | None = None,
    ) -> Transcript:
        """Transcribes a recording of any length, in bounded memory.

        Args:
            video: A video file or a directory of numbered images. For a model that requires no
                video, it may also be a file of audio or features.
            audio: Its audio, if in a separate file. Only a model that requires audio opens it.
            features: Its precomputed features, for a model that was trained on them.
            reject: Whether an out-of-grammar utterance gives empty text instead of the best match.
            strictness: The rejection threshold, from 0 (never rejects) to 1 (rarely answers). It
                defaults to the value with which the model was trained.

        Raises:
            InputError: If a required file is unreadable, or `strictness` is outside [0, 1].
        """
        utterance = make_utterance(video, audio, features)
        return self._transcribe_streaming(utterance, strictness if reject else 0)

    def transcribe_cached(
        self, utterance: Utterance, *, strictness: float | None = None
    ) -> Transcript:
        """Returns the result of `transcribe` for a corpus utterance, using the cache of crops."""
        try:
            clip = inputs.load_utterance(self.scorer, self.roi, utterance)
        except InputError:  # Streaming reads an over-long clip, and raises any other error.
            return self._transcribe_streaming(utterance, strictness)
        return self.read(clip, strictness=strictness)

    def read(
        self, clip: Clip, *, reject: bool = True, strictness: float | None = None
    ) -> Transcript:
        """Transcribes a recording of any length that is given as arrays.

        Args:
            clip: Maps each input of the model to its frames: "video" to uint8 mouth crops as
                specified by `roi`, "audio" to MFCCs, and "features" to precomputed features.
                The optional "face_detected" is a mask of the crops.
            reject: As in `transcribe`.
            strictness: As in `transcribe`.
        """
        if not self.requires_video:
            return self._transcribe_streams(clip, strictness if reject else 0)
        chunks = media.CropChunk(clip["video"], inputs.get_face_mask(clip)).split()
        return self._transcribe_chunks(chunks, clip, strictness if reject else 0)

    def read_pictures(
        self,
        pictures: Iterable[np.ndarray],
        fps: float,
        *,
        reject: bool = True,
        strictness: float | None = None,
    ) -> Transcript:
        """Transcribes whole grey or RGB uint8 frames with the frame rate `fps`, as `transcribe`."""
        self._check_video_only()
        chunks = media.crop_pictures(pictures, fps, self.roi)
        return self._transcribe_chunks(chunks, {}, strictness if reject else 0)

    def stream(self, *, strictness: float | None = None) -> FrameStream:
        """Creates a stream that takes camera frames and returns each utterance as it ends."""
        self._check_video_only()
        return FrameStream(self, strictness=strictness)

    def recognize_utterance(
        self, clip: Clip, *, reject: bool = True, strictness: float | None = None
    ) -> Transcript:
        """Transcribes `clip` as one utterance, without endpointing. Arguments are as in `read`."""
        result = self.search.decode_utterance(clip)
        strictness = strictness if reject else 0
        reason = self.calibration.get_rejection_reason(result, self.roi.fps, strictness)
        nbest = tuple(hypothesis.text for hypothesis in result.hypotheses)
        if reason not in (None, RejectionReason.OUT_OF_GRAMMAR, RejectionReason.AMBIGUOUS):
            return Transcript(reason=reason, nbest=nbest)
        confidences = self.calibration.compute_confidences(result)
        texts = map(self.get_display_text, nbest)
        best, *others = map(Alternative, texts, confidences, strict=True)
        if reason:
            return Transcript(alternatives=(best, *others), reason=reason, nbest=nbest)
        words = result.hypotheses[0].words
        return Transcript(
            words, best.confidence, tuple(others), display_text=best.text, nbest=nbest
        )

    def align(
        self,
        video: File,
        text: str,
        *,
        audio: File | None = None,
        features: File | None = None,
        reject: bool = True,
    ) -> Transcript:
        """Force-aligns a known transcript to a recording of at most `inputs.MAX_SECONDS`.

        Args:
            video: As in `transcribe`.
            text: The transcript. Non-speech tags, such as `[noise]`, are ignored unless the text
                is one of the model's phrases.
            audio: As in `transcribe`.
            features: As in `transcribe`.
            reject: Whether a text with a confidence below 0.1 gives no words.

        Returns:
            The times of the words and phones, with a confidence that `text` matches the recording.

        Raises:
            InputError: If `text` has no words, has a word with no pronunciation, or has too many
                words for the duration of the recording.
        """
        return self.align_utterance(make_utterance(video, audio, features), text, reject=reject)

    def align_utterance(
        self, utterance: Utterance, text: str, *, reject: bool = True
    ) -> Transcript:
        """Returns the result of `align` for a corpus utterance, timed from its segment's start."""
        if self.normalize_text(text) not in self.phrases:
            text = remove_tags(text)
        if not (words := self.normalize_text(text).split()):
            raise InputError(f"{utterance.location}: the text to align contains no words")
        try:
            search = self.with_words(words).search
        except InputError as error:
            raise InputError(f"{utterance.location}: {error}") from error
        clip = inputs.load_utterance(self.scorer, self.roi, utterance)
        if (alignment := search.align_utterance(clip, words)) is None:
            raise InputError(
                f"{utterance.location}: too short for the {len(words)} words of the text"
            )
        path, confidence = alignment
        if reject and confidence < MIN_ALIGNMENT_CONFIDENCE:
            return Transcript(confidence=confidence, reason=RejectionReason.TEXT_MISMATCH)
        display_text = self.get_display_text(path.text)
        return Transcript(path.words, confidence, display_text=display_text, phones=path.phones)

    def decode(
        self, clips: Sequence[Clip], texts: Sequence[str] | None = None
    ) -> list[Hypothesis | None]:
        """Decodes or force-aligns many utterances in batches, without rejection.

        Args:
            clips: One utterance each, in the format of `read`.
            texts: The transcript of each clip, to align instead of decoding with the grammar.

        Returns:
            Each clip's best path, which has `text`, `words`, `phones`, `states` and `score`, or
            None if the clip is too short for any sentence.

        Raises:
            InputError: If `texts` does not have exactly one non-empty text for each clip.
        """
        if texts is None or not clips:
            return self.search.decode_batch(clips)
        transcripts = [self.normalize_text(text).split() for text in texts]
        if len(texts) != len(clips):
            raise InputError(f"texts must have {len(clips)} items, as clips does, got {len(texts)}")
        if [] in transcripts:
            raise InputError(f"texts[{transcripts.index([])}] contains no words")
        search = self.with_words(itertools.chain(*transcripts)).search
        return search.decode_batch(clips, transcripts)

    def with_phrases(self, phrases: Iterable[str], *, dictionary: File | None = None) -> Recognizer:
        """Returns a copy that recognizes exactly `phrases`, whether or not they were recorded.

        Args:
            phrases: The sentences, spelled as they should be displayed.
            dictionary: A pronunciation dictionary for words that are not in CMUdict.
        """
        return oov.with_phrases(self, phrases, expand_path(dictionary) if dictionary else None)

    def with_words(self, words: Iterable[str], *, dictionary: File | None = None) -> Recognizer:
        """Returns a model that can also align `words`. `align` itself consults only CMUdict."""
        return oov.with_words(self, words, expand_path(dictionary) if dictionary else None)

    def features(self, video: File, *, audio: File | None = None) -> np.ndarray:
        """Returns the input of the system's first emission model, `[T, D]`."""
        return self.timed_features(video, audio=audio)[0]

    def timed_features(
        self, video: File, *, audio: File | None = None, features: File | None = None
    ) -> tuple[np.ndarray, float]:
        """Returns the `[T, D]` input of the first emission model, and its frame rate."""
        emissions = (node for node in self.scorer.lineage if node.stage.scores_states)
        if (emission := next(emissions, None)) is None:
            raise InputError(
                f"system {self.system!r} has no stage with scores_states=True, "
                "so it has no features to return"
            )
        clip = inputs.load_utterance(self.scorer, self.roi, make_utterance(video, audio, features))
        stream = executor.run_clip(emission.inputs[0], clip)
        return pipeline.unpad_clips(stream)[0], stream.rate

    def save(self, path: File) -> None:
        """Saves the model in the directory `path`, atomically replacing any model there."""
        serialization.save_model(self, expand_path(path))

    @property
    def requires_audio(self) -> bool:
        """Whether the model has an audio input."""
        return inputs.get_source(self.scorer, "audio") is not None

    @property
    def requires_video(self) -> bool:
        """Whether the model has a video input. If not, it never decodes a frame."""
        return inputs.get_source(self.scorer, "video") is not None

    @functools.cached_property
    def search(self) -> Search:
        """The model's decoders."""
        return Search(self)

    def __repr__(self) -> str:
        word_count = len(self.lexicon.words) - 1  # Silence is not a word.
        return f"<Recognizer {self.system}: {word_count} words, {self.grammar.kind}>"

    def _transcribe_streaming(self, utterance: Utterance, strictness: float | None) -> Transcript:
        streams = inputs.load_streams(self.scorer, self.roi, utterance)
        if not self.requires_video:
            return self._transcribe_streams(streams, strictness)
        chunks = media.iter_chunks(inputs.get_video_path(utterance), self.roi, utterance.interval)
        return self._transcribe_chunks(chunks, streams, strictness)

    def _transcribe_streams(self, streams: Clip, strictness: float | None) -> Transcript:
        """The counterpart of `_transcribe_chunks` for a model that requires no video."""
        frame_count = inputs.count_frames(self.scorer, streams, self.roi.fps)
        seconds = min(frame_count, self._max_utterance_frames) / self.roi.fps
        prefix = inputs.slice_streams(self.scorer, streams, 0, seconds)
        if frame_count <= self._max_utterance_frames:
            return self.recognize_utterance(prefix, strictness=strictness)
        stream = self._create_file_stream(streams, strictness)
        steps = (min(_STEP_FRAMES, count) for count in range(frame_count, 0, -_STEP_FRAMES))
        parts = [part for step in steps for part in stream.advance(step)] + stream.flush()
        return self._join_utterances(parts, prefix, strictness)

    def _transcribe_chunks(
        self, chunks: Iterator[media.CropChunk], streams: Clip, strictness: float | None
    ) -> Transcript:
        """Decodes a short recording as one utterance, and a longer one with endpointing."""
        max_frames, frame_count, first_chunks = self._max_utterance_frames, 0, []
        for chunk in chunks:
            first_chunks.append(chunk)
            if (frame_count := frame_count + len(chunk.crops)) > max_frames:
                break
        crops, mask = (np.concatenate(x)[:max_frames] for x in zip(*first_chunks, strict=True))
        others = inputs.slice_streams(self.scorer, streams, 0, len(crops) / self.roi.fps)
        prefix = {"video": crops, "face_detected": mask, **others}
        if frame_count <= max_frames:
            return self.recognize_utterance(prefix, strictness=strictness)
        stream = self._create_file_stream(streams, strictness)
        chunks = itertools.chain(first_chunks, chunks)
        parts = [part for chunk in chunks for part in stream.push(chunk)] + stream.flush()
        return self._join_utterances(parts, prefix, strictness)

    @property
    def _max_utterance_frames(self) -> int:
        return int(self.durations.max_utterance_seconds * self.roi.fps)

    def _create_file_stream(self, streams: Clip, strictness: float | None) -> CropStream:
        timeout = self.durations.max_utterance_seconds
        return CropStream(self, strictness=strictness, timeout=timeout, streams=streams)

    def _join_utterances(
        self, parts: list[Transcript], prefix: Clip, strictness: float | None
    ) -> Transcript:
        """Concatenates `parts`. If there are none, it decodes `prefix`, the recording's start."""
        if parts:
            return Transcript.concatenate(parts)
        forced = self.recognize_utterance(prefix, strictness=0)
        if not self.calibration.resolve_strictness(strictness):
            return forced
        is_video_only = inputs.is_video_only(self.scorer)
        reason = RejectionReason.NO_MOTION if is_video_only else RejectionReason.OUT_OF_GRAMMAR
        return Transcript(reason=reason, nbest=forced.nbest)

    def _check_video_only(self) -> None:
        if not inputs.is_video_only(self.scorer):
            required = "audio" if self.requires_audio else "precomputed features"
            raise InputError(f"the model requires {required}, so it cannot transcribe frames alone")
