"""Runs the manual's examples unchanged, on phrases of a synthetic speaker.

`fixtures/released_manual/` holds the examples of the last release, which must also keep working.
"""

import re
import shlex
import shutil
from pathlib import Path

import av
import nbformat
import numpy as np
import pytest
from matplotlib import pyplot

import dbm_jax
from dbm_jax import cli, config
from dbm_jax.corpora import grid_download
from dbm_jax.systems import registry
from tests.paths import MODELS, RELEASED_MANUAL, ROOT

DOCS = ROOT / "docs"


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def parametrize_editions(name):
    """Parametrizes over the current page, and the released one if its examples differ."""
    pages = RELEASED_MANUAL / name, (DOCS.parent if name == "README.md" else DOCS) / name
    distinct = {
        (*extract_code_blocks(page, "sh"), *extract_code_blocks(page, "python")): page
        for page in pages
    }
    return pytest.mark.parametrize("page", distinct.values(), ids=lambda page: page.parent.name)


def run_python(page, **names):
    names["__name__"] = __name__
    for block in extract_code_blocks(page, "python"):
        exec(compile(block, page.name, "exec", dont_inherit=True), names)
    return names


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_relative_link_resolves():
    for page in (*DOCS.parent.glob("*.md"), *DOCS.parent.glob("[!.]*/*.md")):
        for link in re.findall(r"\]\((?!http)(.+?)\)", page.read_text(encoding="utf-8")):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in list_anchors(target)), (page, link)


@pytest.fixture
def user_directory(corpus, test_utterances, tmp_path, monkeypatch):
    """Changes to a directory with the files that the manual names, as mouth-only videos."""
    for index, utterance in enumerate(u for u in corpus.utterances if u.split != "test"):
        (tmp_path / "phrases" / utterance.text).mkdir(parents=True, exist_ok=True)
        shutil.copy(utterance.video, tmp_path / "phrases" / utterance.text / f"{index}.mp4")
    for name, utterance in zip(("clip", "other"), test_utterances[::-1], strict=False):
        shutil.copy(utterance.video, tmp_path / f"{name}.mp4")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "SYSTEMS", dict(registry.SYSTEMS))
    monkeypatch.setattr(dbm_jax, "train", disable_face_detection(dbm_jax.train))


def disable_face_detection(train):
    return lambda corpus, settings=None, **options: train(
        corpus, settings={"roi.detector": "none"}, **options
    )


@parametrize_editions("phrases.md")
def test_phrases_examples_transcribe_correctly(page, user_directory, test_utterances, capsys):
    for line in "".join(extract_code_blocks(page, "sh")).splitlines():
        extra = ["--config.roi.detector=none"] * ("preview" in line)
        assert cli.main([*shlex.split(line)[1:], *extra]) == 0, line
    assert test_utterances[-1].text in capsys.readouterr().out.splitlines()
    run_python(page)
    assert test_utterances[-1].text in capsys.readouterr().out


@parametrize_editions("library.md")
def test_library_examples_train_a_loadable_model(page, user_directory, test_utterances):
    names = run_python(page)
    names["reader" if page.parent == RELEASED_MANUAL else "recognizer"].save("model")
    assert dbm_jax.load("model").transcribe("clip.mp4").text == test_utterances[-1].text


def run_commands(page, pattern):
    """Runs the `dbm-jax` commands of `page` that match `pattern`, and returns their count."""
    lines = re.findall(
        rf"^dbm-jax ((?:{pattern})[^>\n]*)", "".join(extract_code_blocks(page, "sh")), re.M
    )
    for line in lines:
        assert cli.main(shlex.split(line)) == 0, line
    return len(lines)


def test_released_network_example_trains_and_transcribes(user_directory, test_utterances, capsys):
    Path("network.py").write_text(extract_code_blocks(RELEASED_MANUAL / "library.md", "python")[1])
    assert run_commands(RELEASED_MANUAL / "library.md", ".*network.py") == 2
    assert capsys.readouterr().out.splitlines()[-1] == test_utterances[-1].text


def test_released_export_commands_write_their_files(user_directory, saved_model):
    shutil.copytree(saved_model, "model")
    assert run_commands(RELEASED_MANUAL / "formats.md", "align|features") == 4
    assert len(list(Path("aligned").rglob("*.TextGrid"))) == 20
    assert len(Path("frames/feats.scp").read_text().splitlines()) == 2


def test_released_vocabulary_commands_run(user_directory, saved_model, capsys):
    shutil.copytree(saved_model, "model")
    for name in ("phrases.txt", "sentences.txt"):
        Path(name).write_text("Thank you!\nGood water\n")
    assert run_commands(RELEASED_MANUAL / "words.md", "transcribe|language-model") == 2
    assert capsys.readouterr().out.splitlines()[0] == "Thank you!"
    assert "good water" in Path("words.arpa").read_text()


@parametrize_editions("boltzmann.md")
def test_boltzmann_example_classifies_digits(page):
    names = run_python(page)
    assert names["accuracy"] > 0.7
    assert -74 * np.log(2) + 15 < names["likelihood"] < 0


@parametrize_editions("hypercolumn.md")
def test_som_example_reduces_quantisation_error(page):
    names = run_python(page)
    errors = [
        names["som"].quantisation_error(names[codebook], names["inputs"])
        for codebook in ("codebook", "start")
    ]
    assert errors[0] < errors[1]


@parametrize_editions("configs.md")
def test_config_example_is_valid(page):
    settings = run_python(page)["get_config"]()
    config.check(settings)
    assert set(settings.systems) <= set(registry.SYSTEMS)


@parametrize_editions("corpora.md")
def test_corpora_examples_download_and_generate(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        grid_download, "_download_speaker", lambda url, directory: directory.mkdir(parents=True)
    )
    assert len(run_python(page)["corpus"].utterances) == 8
    assert (tmp_path / "grid" / "s2").is_dir()


@pytest.fixture
def model_and_face(tmp_path, monkeypatch):
    shutil.copytree(MODELS / "format-1" / "tracked", tmp_path / "model")
    shutil.copy(MODELS / "face.mp4", tmp_path / "clip.mp4")
    monkeypatch.chdir(tmp_path)


@parametrize_editions("video.md")
def test_video_example_returns_crops(page, model_and_face):
    names = run_python(page)
    assert names["crops"].shape == (40, 80, 96) and names["cepstra"] is None


@parametrize_editions("streaming.md")
def test_streaming_example_prints_the_utterance(page, model_and_face, capsys):
    with av.open("clip.mp4") as container:
        camera = [(frame.time, frame.to_ndarray(format="gray")) for frame in container.decode(0)]
    run_python(page, camera=camera)
    assert capsys.readouterr().out.endswith(" good morning\n")


@parametrize_editions("README.md")
def test_readme_example_transcribes(page, model_and_face, capsys):
    run_python(page)
    assert capsys.readouterr().out == "good morning\n"


def test_tutorial_runs_and_matches_its_stored_figures():
    notebook = nbformat.read(DOCS / "tutorial.ipynb", as_version=4)
    nbformat.validate(notebook)
    cells, names = [cell for cell in notebook.cells if cell.cell_type == "code"], {}
    pyplot.switch_backend("agg")
    for cell in cells:
        exec(cell.source, names)
        images = [output for output in cell.outputs if "image/png" in output.get("data", {})]
        assert len(pyplot.get_fignums()) == len(images)
        pyplot.close("all")
    check_tutorial_results(names)


def test_released_tutorial():
    cells = nbformat.read(DOCS / "tutorial.ipynb", as_version=4).cells
    released = [
        block.strip() for block in extract_code_blocks(RELEASED_MANUAL / "tutorial.md", "python")
    ]
    if released == [cell.source.strip() for cell in cells if cell.cell_type == "code"]:
        pytest.skip("the current tutorial has the same code, and is tested above")
    pyplot.switch_backend("agg")
    check_tutorial_results(run_python(RELEASED_MANUAL / "tutorial.md"))
    pyplot.close("all")


def check_tutorial_results(names):
    assert names["transcript"].text == names["clip"].text
    assert names["correlation"] > 0.25 and len(np.unique(names["path"], axis=0)) > 5
