import pytest


@pytest.fixture
def create_files(tmp_path):
    """Creates files under `tmp_path`, each with its own content, and returns `tmp_path`."""

    def create(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(name, encoding="utf-8")
        return tmp_path

    return create
