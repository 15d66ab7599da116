import json
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import dbm_jax
from dbm_jax import cli, config, console, launch, media
from dbm_jax.evaluation.tables import Table
from tests.paths import RELEASED_MANUAL, ROOT


@pytest.fixture
def run(capsys):
    def run_command(*argv, main=cli._dispatch_command):
        try:
            status = console.run(main, list(map(str, argv)))
        except SystemExit as error:
            status = error.code
        return status, *capsys.readouterr()

    return run_command


def test_invalid_video_does_not_stop_the_others(run, saved_model, test_utterances, tmp_path):
    (tmp_path / "empty.mp4").touch()
    videos = [
        test_utterances[0].video,
        tmp_path / "empty.mp4",
        tmp_path / "absent.mp4",
        test_utterances[1].video,
    ]
    status, out, err = run("transcribe", saved_model, *videos, "--format=json")
    lines = [json.loads(line) for line in out.splitlines()]
    assert status == 1
    assert [line["video"] for line in lines] == list(map(str, videos))
    assert [line.get("text") for line in lines] == [
        test_utterances[0].text,
        None,
        None,
        test_utterances[1].text,
    ]
    assert "empty.mp4" in lines[1]["error"] and len(err.splitlines()) == 2


def test_each_command_prints_its_result(run, saved_model, corpus, test_utterances, tmp_path):
    video, text = test_utterances[0].video, test_utterances[0].text
    assert run("transcribe", saved_model, video) == (0, text + "\n", "")
    assert text in run("transcribe", saved_model, video, "--format=srt")[1]
    assert [
        line.split("\t")[2] for line in run("align", saved_model, video, text)[1].splitlines()
    ] == text.split()
    assert run("align", saved_model, video, test_utterances[1].text)[:2] == (1, "")
    assert json.loads(run("evaluate", saved_model, corpus.root, "--format=json")[1])["wer"] == 0
    assert "(synthetic)" in run("evaluate", saved_model, corpus.root)[1]
    assert run("features", saved_model, video, f"--out={tmp_path}")[0] == 0
    assert np.load(tmp_path / f"{video.stem}.npy").shape[0] == 120
    assert run("preview", video, f"--out={tmp_path}/p.png", "--config.roi.detector=none")[0] == 0
    assert Image.open(tmp_path / "p.png").width > 100


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train CORPUS --out=m --config.hmm.component=2", "try hmm.components"),
        (
            "train CORPUS --out=m --config.hmm.components=many",
            "hmm.components must be a value like",
        ),
        ("train CORPUS --out=m --config.hmm.components=0", "must be positive, got 0"),
        ("train CORPUS --out=m --config.hmm.units=letters", "one of words, phones"),
        ("train CORPUS --out=m --sistem=best", "--sistem"),
        ("train CORPUS --out=m --system=bets", "no system is named 'bets'"),
        ("train CORPUS --out=m --config=gird", "gird: no such config"),
        ("train CORPUS --out=m --config=grid", "does not fit grammar.slots"),
        ("train nowhere --out=m", "nowhere"),
        ("launch", "needs --config=NAME_OR_FILE or --config.data.root"),
        ("launch --config=grid --config.data.root=nowhere", "nowhere"),
        ("evaluate m CORPUS --strictness=2", "must be a number in [0, 1], got '2'"),
        ("evaluate m CORPUS --config.seed=1", "evaluate does not accept --config.KEY"),
        ("download grid --out=d --talkers=one", "must be numbers such as 1,2, got 'one'"),
        ("transcribe nowhere clip.mp4", "nowhere: no such model"),
        ("train CORPUS --out=m --config.hmm.components", "hmm.components must be a value like"),
        ("train CORPUS --out=m --flagfile=absent", "absent"),
        (f"train nowhere --out={'m' * 300}", "cannot write there: File name too long"),
    ],
)
def test_invalid_usage_prints_one_error_line(run, corpus, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    status, out, err = run(*(corpus.root if word == "CORPUS" else word for word in command.split()))
    assert status != 0 and out == "" and not list(tmp_path.iterdir())
    assert re.fullmatch(f"error: .*{re.escape(message)}.*\n", err)


def test_train_accepts_five_frame_image_directories_of_any_size_and_script(run, corpus, tmp_path):
    names = dict(
        zip(
            sorted({u.text for u in corpus.utterances}),
            ["頭が痛い", "Ça va, merci !", "sí", "no"],
            strict=True,
        )
    )
    for utterance_index, utterance in enumerate(corpus.utterances):
        recording = (
            tmp_path
            / ("test" if utterance.split == "test" else "phrases")
            / names[utterance.text]
            / str(utterance_index)
        )
        recording.mkdir(parents=True)
        frames = media.read_crops(utterance.video, media.Roi("none", 48, 64))
        motion = np.abs(np.diff(frames.astype(float), axis=0)).mean(axis=(1, 2))
        start, end = np.flatnonzero(motion > (motion.min() + motion.max()) / 2)[[0, -1]]
        for index, frame in enumerate(np.linspace(start, end, 7)[1:-1].round().astype(int)):
            Image.fromarray(frames[frame]).resize(
                (70 + utterance_index, 50 + utterance_index)
            ).save(recording / f"{index}.png")
    (tmp_path / "phrases" / "no" / ".DS_Store").touch()
    (tmp_path / "phrases" / "no" / "broken.mp4").write_bytes(b"not a video")

    flags = "--config.roi.detector=none", "--config.data.fps=15"
    status, out, err = run("train", tmp_path / "phrases", f"--out={tmp_path}/model", *flags)
    assert status == 0
    assert "Skipped" in err and "broken.mp4" in err and "list of 4 sentences" in err
    assert "takes left out of training" in out
    recordings = sorted((tmp_path / "phrases").glob("*/[0-9]*"))
    lines = run("transcribe", tmp_path / "model", *recordings)[1].splitlines()
    expected = [f"{path}\t{path.parent.name}" for path in recordings]
    assert sum(a == b for a, b in zip(lines, expected, strict=True)) >= 18


def test_training_stops_if_many_clips_are_unusable(run, tmp_path):
    for name in ("yes/1.mp4", "no/1.mp4"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(name)
    status, _, err = run("train", tmp_path, f"--out={tmp_path}/model")
    assert status == 1 and "2 of 2 clips cannot be used" in err


def test_launch_writes_a_labelled_workdir(run, corpus, tmp_path):
    flags = (
        f"--config.data.root={corpus.root}",
        "--config.systems=dct_lda,audio",
        "--config.grammar.kind=bigram",
    )
    status, out, _ = run("--config=avletters", f"--workdir={tmp_path}", *flags, main=launch.main)
    rows = json.loads((tmp_path / "results.json").read_text())
    assert status == 0 and "(synthetic)" in out
    assert [(row["system"], row["synthetic"]) for row in rows] == [
        ("dct_lda", True),
        ("audio", True),
    ]
    assert all(row["wer"] < 30 and row["sentence_accuracy"] >= 50 for row in rows)
    assert json.loads((tmp_path / "config.json").read_text())["grammar"]["kind"] == "bigram"
    assert len((tmp_path / "hypotheses" / "audio.jsonl").read_text().splitlines()) == 4
    (source,) = dbm_jax.load(tmp_path / "models" / "audio").scorer.iter_sources()
    assert (source.name, source.kind) == ("audio", "sound")
    page = (tmp_path / "report.html").read_text()
    assert "synthetic" in page.lower() and "<img" not in page
    run(
        "--config=avletters",
        f"--workdir={tmp_path}",
        *flags,
        "--config.show_crops=2",
        main=launch.main,
    )
    assert (tmp_path / "report.html").read_text().count("<img") == 2
    assert (
        run("transcribe", tmp_path / "models" / "audio", corpus.utterances[0].video)[1].strip()
        == corpus.utterances[0].text
    )


def test_missing_root_is_an_error_not_a_synthetic_run(run, tmp_path):
    status, _, err = run(
        "--config=grid", f"--workdir={tmp_path}", "--config.data.root=nowhere", main=launch.main
    )
    assert status == 1 and "nowhere" in err and not list(tmp_path.iterdir())


@pytest.mark.parametrize("main", [cli._dispatch_command, launch.main], ids=["cli", "module"])
def test_launch_without_a_config_uses_the_defaults(run, main, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_experiment = mock.Mock(return_value=[Table("Results", ["WER"], [[1.0]])])
    monkeypatch.setattr("dbm_jax.experiments.run.run_experiment", run_experiment)
    argv = [] if main is launch.main else ["launch"]
    status, out, _ = run(*argv, "--config.data.root=data/clinic", "--sweep=seed=3,4", main=main)
    points, workdir = run_experiment.call_args.args
    assert (status, out.split()[0], workdir) == (0, "Results", Path("runs/clinic"))
    assert [config.flatten(point.config) for point in points] == [
        config.flatten(config.defaults()) | {"data.root": "data/clinic", "seed": seed}
        for seed in (3, 4)
    ]


def test_version_flag_prints_the_package_version(run):
    assert re.match(r"\d+\.\d+\.\d+", dbm_jax.__version__)
    assert run("--version") == (0, f"dbm-jax {dbm_jax.__version__}\n", "")


def test_help_lists_launch(run):
    assert re.search(r"^ +launch +Train and evaluate", run("--help")[1], re.MULTILINE)


def test_help_does_not_import_jax():
    code = (
        "import sys, dbm_jax.cli as c; c._build_parser().format_help()\n"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def list_documented_commands(prefix):
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("configs/*.py")]
    pages += RELEASED_MANUAL.glob("*.md")
    lines = (
        line.strip()
        for page in pages
        for line in page.read_text().replace("\\\n", " ").splitlines()
    )
    return sorted({line for line in lines if line.startswith(prefix)})


@pytest.mark.parametrize("line", list_documented_commands("python -m dbm_jax.launch --"))
def test_documented_experiments_name_real_configs_settings_and_systems(line):
    from dbm_jax.systems import registry

    arguments, overrides = launch.build_parser().parse_with_settings(
        shlex.split(line, comments=True)[3:]
    )
    settings = config.load_launch_config(Path(arguments.config).stem, overrides)
    config.check(settings)
    assert set(settings.systems) <= set(registry.SYSTEMS)


@pytest.mark.parametrize("line", list_documented_commands("dbm-jax "))
def test_documented_commands_parse(line):
    arguments, overrides = cli._build_parser().parse_with_settings(
        shlex.split(line.partition(" > ")[0], comments=True)[1:]
    )
    config.check(config.override(config.defaults(), overrides))
    assert callable(arguments.command)


def test_config_docs_describe_every_shared_setting():
    from dbm_jax.systems import registry

    page = (ROOT / "docs" / "configs.md").read_text()
    keys = [
        key
        for key in config.flatten(config.defaults())
        if key.split(".")[0] not in registry.SETTINGS
    ]
    assert [key for key in keys if f"`{key}`" not in page] == []
