"""A sweep of the manual's flax network beside a baseline."""

import json
import re
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dbm_jax import console, launch
from dbm_jax.experiments import sweep
from dbm_jax.systems import registry
from tests.paths import ROOT

LIBRARY = ROOT / "docs" / "library.md"
POINT = "hmm.passes=1,seed=0"


@pytest.fixture(scope="module")
def sweep_workdir(corpus, tmp_path_factory):
    """Runs the sweep, and returns its workdir, which also holds the config file."""
    directory = tmp_path_factory.mktemp("sweep")
    example = re.search(r"`network.py`.*?```python\n(.*?)```", LIBRARY.read_text(), re.DOTALL)
    (directory / "layers.py").write_text(example[1])
    (directory / "network.py").write_text("from layers import get_config\n")
    flags = [f"--config={directory}/network.py", f"--config.data.root={corpus.root}"]
    flags += ["--config.hmm.components=1", "--sweep=hmm.passes=1,2", "--sweep=seed=0,1"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "SYSTEMS", dict(registry.SYSTEMS))
        assert console.run(launch.main, [*flags, f"--workdir={directory}"]) == 0
    return directory


def test_each_row_has_seed_statistics_and_a_paired_comparison(sweep_workdir):
    rows = json.loads((sweep_workdir / "results.json").read_text())
    assert [(*row["point"].values(), row["system"]) for row in rows] == [
        (passes, seed, system)
        for passes in (1, 2)
        for seed in (0, 1)
        for system in ("dct_lda", "network")
    ]
    assert all(row["wer"] < 30 for row in rows)
    baseline, network = rows[0]["over_seeds"], rows[1]["over_seeds"]
    assert (baseline["depends_on_seed"], network["depends_on_seed"]) == (False, True)
    assert network["mean"] == statistics.mean(row["wer"] for row in rows[1:4:2])
    assert "paired" not in rows[0] and rows[1]["paired"]["against"] == "dct_lda, hmm.passes=1"
    assert rows[1]["paired"]["difference"] == pytest.approx(network["mean"] - baseline["mean"])


def test_points_with_equal_seeds_share_checkpoints(sweep_workdir):
    assert len(list(sweep_workdir.glob("checkpoints/Network-*"))) == 2
    assert len(list(sweep_workdir.glob("models/*/network/model.json"))) == 4


def test_report_has_no_duplicate_tables_or_curves(sweep_workdir):
    page = (sweep_workdir / "report.html").read_text()
    assert page.count(">Top-5 %<") == page.count("<h2>Paired differences (synthetic)") == 1
    assert page.count('class="trellis"') == 8 and "WER % over seeds" in page
    assert all(
        f">{text}<" in page for text in ("listed, test clips", "20 clips, 1 speaker", "Seed")
    )
    assert re.search(r"<b>network: \d+\. Network, hmm.passes=1, seed=1</b> loss", page)
    assert page.count("</b> loss") == 2


def test_tensorboard_records_a_decreasing_loss(sweep_workdir):
    events = EventAccumulator(str(sweep_workdir / "tensorboard" / POINT)).Reload()
    (tag,) = (tag for tag in events.Tags()["scalars"] if tag.endswith("Network/loss"))
    losses = events.Scalars(tag)
    assert tag.startswith("network: ") and losses[-1].value < losses[0].value / 2
    assert [loss.step for loss in losses] == list(range(1, len(losses) + 1))


def test_custom_stage_loads_only_with_its_config(sweep_workdir, test_utterances):
    script = """if True:
        import sys
        from dbm_jax import cli
        assert cli.main(sys.argv[1:-1]) == 1 and "layers" not in sys.modules
        sys.exit(cli.main(sys.argv[1:]))
    """
    argv = "transcribe", sweep_workdir / "models" / POINT / "network", test_utterances[0].video
    command = [sys.executable, "-c", script, *argv, f"--config={sweep_workdir}/network.py"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout == test_utterances[0].text + "\n" and "--config=FILE" in result.stderr


def test_bracketed_tuples_are_swept_and_directory_names_are_unique():
    points = sweep.expand_sweep("grid", {}, ["dbm.video_units=(8, 4),16", "title=../a,..:a"])
    assert [tuple(point.values.values()) for point in points[1:3]] == [
        ((8, 4), "..:a"),
        ((16,), "../a"),
    ]
    names = {point.directory_name for point in points}
    assert len(names) == 4 and all(Path(name).name == name for name in names)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--sweep=seed", "must be KEY=A,B"),
        ("--sweep=sead=0,1", "try seed"),
        ("--sweep=seed=0,one", "seed must be a value like"),
        ("--sweep=seed=1,01", "seed=1 twice"),
        ("--sweep=seed=0,1 --config.seed=2", "another flag sets seed"),
        ("--sweep=hmm.components=1,0", "must be positive, got 0"),
        (f"--sweep=seed={','.join(map(str, range(1001)))}", "the limit is 1000"),
    ],
    ids=lambda text: text[:30],
)
def test_invalid_sweep_is_refused_before_any_output(flags, cause, tmp_path, capsys):
    assert console.run(launch.main, ["--config=grid", f"--workdir={tmp_path}", *flags.split()]) == 1
    assert cause in capsys.readouterr().err and not list(tmp_path.iterdir())
