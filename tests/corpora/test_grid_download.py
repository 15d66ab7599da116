import http.server
import io
import random
import threading
import zipfile
from unittest import mock

import pytest

from dbm_jax import corpora
from dbm_jax.corpora import grid_download
from dbm_jax.errors import InputError

CLIP = random.Random(0).randbytes(200_000)


def build_archive(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zip_file:
        for name in names:
            zip_file.writestr(name, CLIP)
    return buffer.getvalue()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, body = self.server, self.server.body
        start = (
            int(self.headers["Range"].removeprefix("bytes=").rstrip("-")) * server.supports_ranges
        )
        server.range_starts.append(start)
        server.user_agents.add(self.headers["User-Agent"])
        if server.error_responses:
            status, retry_after = server.error_responses.pop(0)
            self.send_response(status)
            if retry_after:
                self.send_header("Retry-After", retry_after)
            return self.end_headers()
        if not self.path.startswith("/s2.zip"):
            return self.send_error(404)
        if start >= len(body):
            return self.send_error(416)
        self.send_response(206 if server.supports_ranges else 200)
        if server.supports_ranges:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.send_header("Content-Length", len(body) - start)
        self.end_headers()
        self.wfile.write(body[start:][: server.drop_after])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body = build_archive("s2/bbaf2n.mpg", "__MACOSX/s2/._bbaf2n.mpg", "s2/Thumbs.db")
        server.supports_ranges, server.drop_after, server.range_starts = True, None, []
        server.error_responses, server.user_agents, server.delays = [], set(), []
        monkeypatch.setattr(grid_download, "time", mock.Mock(sleep=server.delays.append))
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.fetch = lambda n=2: grid_download.download([n], tmp_path / "g", base_url=server.url)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def read_files(directory):
    return {p.relative_to(directory).as_posix(): p.read_bytes() for p in directory.rglob("*.*")}


def test_download_extracts_only_clips_and_is_idempotent(server, tmp_path):
    assert server.fetch() == server.fetch() == [tmp_path / "g/s2"]
    assert read_files(tmp_path) == {"g/s2/bbaf2n.mpg": CLIP}
    assert server.range_starts == [0]
    assert [agent.split()[0] for agent in server.user_agents] == ["dbm-jax"]
    assert corpora.read(tmp_path / "g").layout == "grid"


def test_retry_count_resets_when_a_request_receives_bytes(server, tmp_path):
    server.drop_after = 2**16
    server.fetch()
    assert server.range_starts == [n * 2**16 for n in range(10)]
    assert read_files(tmp_path) == {"g/s2/bbaf2n.mpg": CLIP}


def test_stalled_download_backs_off_then_fails_and_is_resumable(server, tmp_path):
    server.supports_ranges, server.drop_after = False, 2**17
    with pytest.raises(InputError, match="again to resume"):
        server.fetch()
    assert server.delays == [0, 2, 4, 8, 16, 32]
    server.supports_ranges, server.drop_after = True, None
    server.fetch()
    assert server.range_starts[-1] == 2**17
    assert read_files(tmp_path) == {"g/s2/bbaf2n.mpg": CLIP}


def test_retry_after_header_sets_the_delay(server, tmp_path):
    server.error_responses = [(429, "45"), (502, None), (503, "soon")]
    server.fetch()
    assert server.delays == [45, 2, 4]
    assert read_files(tmp_path) == {"g/s2/bbaf2n.mpg": CLIP}


@pytest.mark.parametrize(
    ("error_response", "message"), [((429, "3600"), "60 min"), ((403, None), "403")]
)
def test_permanent_error_or_long_retry_after_fails_immediately(server, error_response, message):
    server.error_responses = [error_response]
    with pytest.raises(InputError, match=message):
        server.fetch()
    assert server.delays == []


@pytest.mark.parametrize(("supports_ranges", "partial_size"), [(False, 1000), (True, None)])
def test_resume_handles_ignored_range_and_complete_archive(
    server, tmp_path, supports_ranges, partial_size
):
    server.supports_ranges = supports_ranges
    (tmp_path / "g").mkdir()
    (tmp_path / "g/.dbm_jax-s2.zip.part").write_bytes(server.body[:partial_size])
    server.fetch()
    assert read_files(tmp_path) == {"g/s2/bbaf2n.mpg": CLIP}


@pytest.mark.parametrize("cause", ["CRC", "not a zip", "MD5", "one speaker's clips"])
def test_corrupt_archive_leaves_no_files(server, tmp_path, monkeypatch, cause):
    if cause == "MD5":
        monkeypatch.setitem(grid_download._MD5_BY_URL, f"{server.url}/s2.zip", "0" * 32)
    else:
        flipped = server.body.replace(CLIP[:8], bytes(8))
        server.body = {"CRC": flipped, "not a zip": b"<html>"}.get(
            cause, build_archive("notes.txt")
        )
    with pytest.raises(InputError, match=cause):
        server.fetch()
    assert not list((tmp_path / "g").iterdir())


def test_archive_entry_is_extracted_under_its_base_name(server, tmp_path):
    server.body = build_archive("../../bbaf2n.mpg")
    server.fetch()
    assert read_files(tmp_path) == {"g/s2/bbaf2n.mpg": CLIP}


@pytest.mark.parametrize(("speaker", "cause"), [(21, "without 21 .* got 21"), (3, "404")])
def test_unavailable_speaker_raises(server, speaker, cause):
    with pytest.raises(InputError, match=cause):
        server.fetch(speaker)
