"""The public methods of `Recognizer`, with a model trained on one synthetic speaker."""

import dataclasses
import json
import subprocess
import sys

import av
import numpy as np
import pytest

import dbm_jax
from dbm_jax import InputError, media
from dbm_jax.corpora import synthetic
from dbm_jax.fitting import calibration
from dbm_jax.fitting.calibration_examples import CalibrationExample, ExampleType


def load_crops(recognizer, utterance):
    return media.read_crops(utterance.video, recognizer.roi)


def test_default_system_transcribes_held_out_utterances(recognizer, corpus, test_utterances):
    for utterance in test_utterances:
        transcript = recognizer.transcribe(utterance.video)
        assert transcript.text == utterance.text
        assert 0.5 < transcript.confidence <= 1
        assert {other.text for other in transcript.alternatives} == {
            u.text for u in test_utterances
        } - {utterance.text}
        times = [time for word in transcript.words for time in word[1:]]
        assert times == sorted(times) and times[0] > 0 and times[-1] <= 2.4
    assert recognizer.grammar.kind == "sentences"
    assert recognizer.assessment.score.sentences == 20
    assert dbm_jax.evaluate(recognizer, corpus).wer == 0


def test_batched_decoding_and_alignment_match_single_clip_paths(recognizer, corpus):
    utterances = corpus.utterances[:18]
    clips = [
        {"video": load_crops(recognizer, u)[: 60 - index % 3]} for index, u in enumerate(utterances)
    ]
    *paths, too_short_path = recognizer.decode([*clips, {"video": clips[0]["video"][:2]}])
    assert too_short_path is None and recognizer.decode([]) == []
    aligned = recognizer.decode(clips, [u.text.upper() for u in utterances])
    for clip, utterance, path, forced in zip(clips, utterances, paths, aligned, strict=True):
        assert path.text == utterance.text
        assert (
            path.words == forced.words == recognizer.recognize_utterance(clip, reject=False).words
        )
    assert recognizer.decode(clips[:1], ["thank me"])[0].text == "thank me"
    with pytest.raises(InputError, match="texts must have 18 items, as clips does, got 1"):
        recognizer.decode(clips, ["thank you"])
    with pytest.raises(InputError, match=r"texts\[1\] contains no words"):
        recognizer.decode(clips[:2], ["thank you", "?"])


def test_saved_model_gives_the_same_result_in_a_new_process(
    recognizer, saved_model, test_utterances
):
    command = [
        sys.executable,
        "-c",
        "from dbm_jax.cli import main; main()",
        "transcribe",
        saved_model,
        test_utterances[0].video,
        "--format=json",
    ]
    output = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert output == {
        "video": str(test_utterances[0].video),
        "synthetic": True,
        **recognizer.transcribe(test_utterances[0].video).to_json(),
    }


def test_transcript_is_independent_of_file_name_and_audio(recognizer, test_utterances, tmp_path):
    silent = tmp_path / f"{test_utterances[1].text}.mkv"
    with av.open(test_utterances[0].video) as source, av.open(silent, "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                copy.mux(packet)
    assert media.read_audio(silent) is None
    assert recognizer.transcribe(silent) == recognizer.transcribe(test_utterances[0].video)


@pytest.mark.parametrize("frame_count", [1, 60, 400])
def test_motionless_face_gives_no_text(recognizer, test_utterances, frame_count):
    noise = np.random.default_rng(0).normal(0, 2, (frame_count, 48, 64))
    still = np.clip(load_crops(recognizer, test_utterances[0])[0] + noise, 0, 255).astype(np.uint8)
    assert recognizer.read({"video": still}).text == ""


def test_out_of_grammar_phrase_is_rejected_unless_reject_is_false(recognizer):
    (unknown,) = synthetic.generate(
        ["six blue sheep"], speakers=1, size=(48, 64), seconds=2.4
    ).utterances
    rejected, forced = (
        recognizer.transcribe(unknown.video, reject=reject) for reject in (True, False)
    )
    assert rejected.text == ""
    assert rejected.alternatives[0].text == forced.text != ""
    assert forced.confidence < 0.5


def test_unlisted_sentence_of_known_words_is_rejected(recognizer):
    (mixed,) = synthetic.generate(["good you"], speakers=1, size=(48, 64), seconds=2.4).utterances
    assert recognizer.transcribe(mixed.video).text == ""


def test_long_recording_gives_a_timed_subtitle_for_each_utterance(recognizer, test_utterances):
    # One recording is repeated, since the illumination would jump between different ones.
    utterances = [test_utterances[1]] * 16
    clips = [load_crops(recognizer, utterance) for utterance in utterances]
    clips[2] = np.concatenate([clips[2], clips[2][[-1] * 100]])
    transcript = recognizer.read({"video": np.concatenate(clips)})
    assert [part.text for part in transcript.sentences] == [
        utterance.text for utterance in utterances
    ]
    starts = np.cumsum([0, *map(len, clips[:-1])]) / 25 + [
        recognizer.transcribe(u.video).words[0].start for u in utterances
    ]
    np.testing.assert_allclose(
        [part.words[0].start for part in transcript.sentences], starts, atol=0.2
    )
    assert transcript.to_srt().count("-->") == len(utterances)


def test_alignment_of_the_reference_matches_decoding(recognizer, test_utterances):
    video = test_utterances[0].video
    assert (
        recognizer.align(video, test_utterances[0].text.upper() + "!").words
        == recognizer.transcribe(video).words
    )
    with pytest.raises(InputError, match="no pronunciation for 'zxqv'"):
        recognizer.align(video, "good zxqv")
    with pytest.raises(InputError, match="too short"):
        recognizer.align(video, "headache " * 30)


def test_mismatched_text_is_rejected_unless_reject_is_false(recognizer, test_utterances):
    video, reference, mismatched = (
        test_utterances[0].video,
        test_utterances[0].text,
        test_utterances[1].text,
    )
    assert recognizer.align(video, reference).confidence > 0.5
    assert recognizer.align(video, mismatched).words == ()
    forced = recognizer.align(video, mismatched, reject=False)
    assert forced.text == mismatched and forced.confidence < 0.1


def test_assessment_counts_rejections_and_is_saved(recognizer, saved_model, test_utterances):
    assert dbm_jax.load(saved_model).assessment == recognizer.assessment
    results = [
        recognizer.search.decode_utterance({"video": load_crops(recognizer, utterance)})
        for utterance in test_utterances
    ]
    results[0] = results[0]._replace(features=results[0].features._replace(score_gap=100.0))
    examples = [
        CalibrationExample(ExampleType.ORIGINAL, result, u.text)
        for result, u in zip(results, test_utterances, strict=True)
    ]
    actual = calibration.assess_recognizer(recognizer, [u.name for u in test_utterances], examples)
    assert (actual.score.sentence_accuracy, actual.rejected) == (75, 1)


def test_evaluate_reports_oov_words(recognizer, corpus, test_utterances, caplog):
    utterance = dataclasses.replace(test_utterances[0], text="good zebra", display_text="")
    score = dbm_jax.evaluate(recognizer, dataclasses.replace(corpus, utterances=(utterance,)))
    assert (score.unknown_words, score.training_takes) == (("zebra",), 0)
    assert "zebra" in caplog.text


def test_adaptation_increases_the_state_margin_of_an_unseen_speaker(recognizer, corpus):
    phrases = sorted({u.text for u in corpus.utterances})
    other = synthetic.generate(phrases, speakers=1, takes=2, size=(48, 64), seconds=2.4, seed=5)
    adapted = dbm_jax.adapt(recognizer, other)
    clips = [{"video": load_crops(recognizer, u)} for u in other.utterances if u.split == "test"]
    for clip in clips:
        before, after = (
            model.search.decode_utterance(clip).features for model in (recognizer, adapted)
        )
        assert after.state_margin > before.state_margin
    assert adapted.lexicon == recognizer.lexicon
