import dbm_jax
from dbm_jax import cli
from tests.paths import MODELS


def test_video_segment_is_evaluated_and_aligned_from_its_start(tmp_path):
    model, video = MODELS / "format-1" / "best", MODELS / "clip.mp4"
    recognizer = dbm_jax.load(model)
    words = recognizer.transcribe(video).words
    text = " ".join(word.word for word in words)
    (manifest := tmp_path / "list.csv").write_text(f"video,start,end,text\n{video},0.2,-1,{text}")
    assert dbm_jax.evaluate(recognizer, manifest, reject=False).wer == 0
    for format_name in ("ctm", "textgrid"):
        flags = f"--format={format_name}", f"--out={tmp_path / 'out'}", "--guess"
        assert cli._dispatch_command(["align", str(model), str(manifest), *flags]) == 0
    name, _, start, duration, _ = (tmp_path / "out/words.ctm").read_text().splitlines()[-1].split()
    assert name == "clip#0.2-inf" and (tmp_path / "out" / f"{name}.TextGrid").exists()
    assert abs(float(start) + float(duration) - (words[-1].end - 0.2)) < 0.1
