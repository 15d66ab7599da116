"""Executes the page's commands, and builds the events that are sent back to it."""

import collections
import datetime
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from dbm_jax import media
from dbm_jax.errors import InputError, WriteError
from dbm_jax.recognition.rejection import RejectionReason
from dbm_jax.talk import messages
from dbm_jax.talk.capture import CapturedUtterance, UtteranceCapture
from dbm_jax.talk.conversation import Conversation, Turn
from dbm_jax.talk.messages import CameraFrame, Command, SetCapture, Settings
from dbm_jax.talk.model_manager import ModelManager
from dbm_jax.talk.phrase_store import PhraseStore
from dbm_jax.talk.recording_quality import find_short_recordings
from dbm_jax.talk.recordings import NON_SPEECH, RecordingPaths
from dbm_jax.talk.video_encoding import encode_video, transcode_for_replay

type Event = dict[str, Any]
"""A server-to-client JSON message, identified by its "type"."""

_MAX_REPORT_ROWS = 8


class Session:
    """The application state for one user's directory. All methods are thread-safe.

    Attributes:
        on_state_change: Called from a background thread after it has changed the state.
    """

    def __init__(self, directory: Path) -> None:
        self.on_state_change: Callable[[], None] = lambda: None
        self._lock = threading.RLock()
        self._store = PhraseStore(directory)
        self._models = ModelManager(self._store, self._lock, lambda: self.on_state_change())
        self._capture, self._conversation = UtteranceCapture(), Conversation()

    def close(self) -> None:
        """Stops training and releases the directory."""
        with self._lock:
            self._models.close()
            self._store.close()

    def reset_capture(self) -> None:
        """Discards the buffered frames and the capture request."""
        with self._lock:
            self._capture = UtteranceCapture()

    def handle_message(self, message: CameraFrame | Command) -> list[Event]:
        """Processes `message` and returns the events to send.

        Every frame is acknowledged with a "frame_status" event, which the page uses for
        backpressure. An "error" event includes the refused command, so the page can restore its
        input.
        """
        with self._lock:
            events: list[Event] = []
            try:
                if isinstance(message, CameraFrame):
                    events.extend(self._push_frame(message))
                elif event := self._execute_command(message):
                    events.append(event)
            except (InputError, OSError) as error:
                command = None if isinstance(message, CameraFrame) else message
                events.append(
                    {"type": "error", "message": _format_error(error), "command": command}
                )
            if isinstance(message, CameraFrame):
                status = {"type": "frame_status", **self._capture.get_frame_status()}
                return [self.get_state(), *events, status] if events else [status]
            return events if isinstance(message, SetCapture) else [self.get_state(), *events]

    def get_state(self) -> Event:
        """Returns the "state" event, from which the page renders every screen."""
        with self._lock:
            metadata, paths = self._store.metadata, self._store.find_recordings()
            recordings = {phrase: list(names) for phrase, names in paths.items()}
            is_new_day = metadata.last_refresh_date < datetime.date.today()
            return {
                "type": "state",
                "directory": str(self._store.root),
                "settings": metadata.settings,
                "phrases": [
                    {
                        "text": phrase,
                        "recordings": recordings.get(phrase, []),
                        "is_oov": phrase in self._models.oov_phrases,
                    }
                    for phrase in metadata.phrases
                ],
                "non_speech_recordings": recordings.get(NON_SPEECH, []),
                "corrections": metadata.corrections,
                "trash": metadata.trash,
                "undo_stack": [edit.description for edit in self._store.undo_stack],
                "model": self._models.get_status(),
                "report": self._build_report(),
                "outliers": self._find_outliers(paths),
                "confused_phrases": self._rank_confused_phrases(paths),
                "is_refresh_due": self._models.recognizer is not None and is_new_day,
                "turns": msgspec.to_builtins(list(self._conversation.turns)),
                "is_correctable": self._conversation.last_utterance is not None,
            }

    def get_replay(self, phrase: str, recording: str) -> bytes:
        """Returns a recording of `phrase` as an MP4 file that browsers can play."""
        with self._lock:
            path = self._store.get_path(phrase, recording)
        return transcode_for_replay(path)

    def _execute_command(self, command: Command) -> Event | None:
        store, models = self._store, self._models
        get_turn = self._conversation.get_correctable_turn
        previous_phrases = set(store.metadata.phrases)
        match command:
            case messages.UpdateSettings(changes):
                self._update_settings(changes)
            case messages.AddPhrases(phrases):
                store.add_phrases(phrases)
            case messages.RenamePhrase(phrase, new_phrase):
                store.rename_phrase(phrase, new_phrase, models.rename_phrase)
            case messages.MovePhrase(phrase, index):
                store.move_phrase(phrase, index)
            case messages.DeletePhrase(phrase):
                store.delete_phrase(phrase)
                models.retrain_after_deletion()
            case messages.DeleteRecording(phrase, recording):
                store.delete_recording(phrase, recording)
                models.retrain_after_deletion()
            case messages.Undo():
                with models.retrain_after_restoration():
                    store.undo()
            case messages.RestoreDeleted(entry_id):
                with models.retrain_after_restoration():
                    store.restore_deleted(entry_id)
            case messages.EmptyTrash():
                store.empty_trash()
            case messages.DeleteAll():
                models.unload_model()
                self._conversation.clear()
                self._capture.set_request(SetCapture("off"))
                return {"type": "all_deleted", "remaining_names": store.delete_all()}
            case messages.SetCapture():
                self._capture.set_request(command)
            case messages.ReleaseHold() if utterance := self._capture.release_hold():
                return self._process_utterance(utterance)
            case messages.SelectPhrase(phrase, turn_id):
                self._select_phrase(phrase, turn_id)
            case messages.DismissTurn(turn_id) if turn := get_turn(turn_id):
                self._undo_correction(turn)
                turn.phrase, turn.correction = "", "unlisted"
            case messages.UndoCorrection(turn_id) if turn := get_turn(turn_id):
                self._undo_correction(turn)
            case messages.ClearConversation():
                self._conversation.clear()
            case messages.StartTraining():
                models.start_training()
            case messages.CancelTraining():
                models.cancel_training()
            case messages.MarkRefreshed():
                store.update_metadata(last_refresh_date=datetime.date.today())
        if set(store.metadata.phrases) != previous_phrases:
            models.schedule_oov_update()
        return None

    def _update_settings(self, changes: dict[str, Any]) -> None:
        previous = self._store.metadata.settings
        try:
            settings = msgspec.convert(msgspec.structs.asdict(previous) | changes, Settings)
        except msgspec.ValidationError as error:
            raise InputError(f"That setting cannot be used: {error}") from error
        if settings.mouth_only != previous.mouth_only and self._store.list_recordings():
            raise InputError("That cannot change once there are takes, since all must look alike.")
        self._store.metadata.settings = settings  # Takes effect even if the write fails.
        self._store.update_metadata()

    def _push_frame(self, frame: CameraFrame) -> Iterator[Event]:
        """Yields an event for each utterance that `frame` completes, unless the lips were still."""
        recognizer, settings = self._models.active_recognizer, self._store.metadata.settings
        roi = recognizer.roi if recognizer else media.Roi("none" if settings.mouth_only else "haar")
        for utterance in self._capture.push_frame(frame, roi, recognizer, settings.strictness):
            transcript = utterance.transcript
            if not (transcript and self._conversation.should_ignore(transcript)):
                yield self._process_utterance(utterance)
            elif transcript.reason != RejectionReason.NO_MOTION:
                yield {"type": "attempt_ignored"}

    def _process_utterance(self, utterance: CapturedUtterance) -> Event:
        """Saves `utterance` if it has a label, and recognizes it otherwise."""
        if utterance.phrase is None:
            return {"type": "recognized", "turn": self._recognize_utterance(utterance)}
        if utterance.quality_error:
            return {"type": "recording_rejected", "message": utterance.quality_error}
        recording = self._store.save_recording(utterance.phrase, encode_video(utterance.frames))
        return {"type": "recording_saved", "phrase": utterance.phrase, "recording": recording}

    def _recognize_utterance(self, utterance: CapturedUtterance) -> Turn:
        recognizer, metadata = self._models.active_recognizer, self._store.metadata
        if recognizer is None:
            raise InputError("There is no reader yet. Record a round of phrases first.")
        inputs = {"video": utterance.chunk.crops, "face_detected": utterance.chunk.seen}
        strictness = metadata.settings.strictness
        transcript = utterance.transcript or recognizer.recognize_utterance(
            inputs, strictness=strictness
        )
        return self._conversation.add_transcript(transcript, utterance, metadata.phrases)

    def _select_phrase(self, phrase: str, turn_id: int | None) -> None:
        self._store.check_phrase(phrase)
        turn = self._conversation.get_correctable_turn(turn_id)
        if turn and (utterance := self._conversation.last_utterance):
            self._correct_turn(turn, utterance, phrase)
        elif phrase:
            self._conversation.add_selection(phrase)

    def _correct_turn(self, turn: Turn, utterance: CapturedUtterance, phrase: str) -> None:
        """Saves `utterance` under `phrase` and adapts to it, replacing any earlier correction."""
        if turn.recording and turn.phrase == phrase:
            return
        self._undo_correction(turn)
        turn.phrase, turn.correction = phrase, "phrase" if phrase else "non_speech"
        if not utterance._replace(phrase=phrase).quality_error:
            turn.recording = self._store.save_correction(phrase, encode_video(utterance.frames))
            self._models.add_correction(phrase, turn.recording)

    def _undo_correction(self, turn: Turn) -> None:
        if turn.recording:
            self._store.remove_correction(turn.recording)
            self._models.retrain_after_deletion()
        turn.phrase, turn.correction, turn.recording = turn.recognized_phrase, None, ""

    def _build_report(self) -> dict[str, Any] | None:
        """Returns the model's cross-validation results."""
        assessment = self._models.assessment
        if not (assessment and assessment.score.sentences):
            return None
        score = assessment.score
        return {
            "recording_count": score.sentences,
            "correct_count": round(score.sentences * score.sentence_accuracy / 100),
            "rejected_count": assessment.rejected,
            "confusable_pairs": self._get_confusable_pairs()[:_MAX_REPORT_ROWS],
        }

    def _get_confusable_pairs(self) -> list[tuple[str, str]]:
        """Returns the pairs of listed phrases that cross-validation confused, worst first."""
        assessment, phrases = self._models.assessment, set(self._store.metadata.phrases)
        return list(filter(phrases.issuperset, assessment.confusable_pairs if assessment else ()))

    def _rank_confused_phrases(self, recordings: RecordingPaths) -> list[str]:
        """Returns the phrases that were corrected or confused, worst first.

        A phrase scores 1 for each correction, and 1 / rank for each confusable pair that has it.
        """
        corrections = set(self._store.metadata.corrections)
        scores = collections.defaultdict[str, float](float)
        for rank, pair in enumerate(self._get_confusable_pairs(), 1):
            for phrase in pair:
                scores[phrase] += 1 / rank
        for phrase, paths in recordings.items():
            scores[phrase] += len(corrections.intersection(paths))
        return sorted(
            (p for p in scores if p != NON_SPEECH and scores[p]), key=lambda p: -scores[p]
        )

    def _find_outliers(self, recordings: RecordingPaths) -> list[dict[str, str]]:
        """Returns the recordings that are unusually short, or that cross-validation suspects."""
        assessment, outliers = self._models.assessment, []
        suspects = dict(assessment.suspects if assessment else ())
        for phrase, paths in recordings.items():
            short_names = () if phrase == NON_SPEECH else find_short_recordings(paths)
            for name, path in paths.items():
                default_reason = "is much shorter than the others" if name in short_names else ""
                if reason := suspects.get(self._store.get_utterance_name(path), default_reason):
                    outliers.append({"phrase": phrase, "recording": name, "reason": reason})
        return outliers[:_MAX_REPORT_ROWS]


def _format_error(error: Exception) -> str:
    """Returns the message that the page shows for `error`."""
    if isinstance(error, InputError) and not isinstance(error, WriteError):
        return str(error)
    return f"That could not be saved. If the disk is full, free some space and try again. ({error})"
