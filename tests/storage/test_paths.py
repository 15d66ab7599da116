from dbm_jax import storage


def test_only_a_home_directory_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert storage.expand_path("~/model") == tmp_path / "model"
    for name in ("~no such user.mp4", "a/~/b"):
        assert storage.expand_path(name).as_posix() == name
