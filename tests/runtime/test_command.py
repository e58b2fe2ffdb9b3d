"""`adjoin info` and `adjoin cache`."""

import subprocess
import sys

from adjoin import cli
from adjoin.runtime import cache
from tests.support.kernels import NEON


def test_info_shows_the_settings_in_force(cache_folder, monkeypatch, capsys):
    monkeypatch.setenv("ADJOIN_NUM_THREADS", "5")
    cache.fetch("key", NEON, lambda: b"code")
    assert cli.main(["info"]) == 0
    rows = {line[:14].strip(): line[14:] for line in capsys.readouterr().out.splitlines()}
    assert (rows["threads"], rows["cache folder"], rows["cache size"]) == ("5", str(cache_folder), "1 entry (36 bytes)")


def test_the_command_works_where_the_package_is_not_installed(monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", [])
    assert cli.main(["cache", "clear"]) == 0
    assert capsys.readouterr().out.startswith("Removed 0 entries")


def test_a_bad_setting_is_a_message_and_not_a_traceback(monkeypatch, capsys):
    monkeypatch.setenv("ADJOIN_NUM_THREADS", "many")
    assert cli.main(["info"]) == 1
    assert capsys.readouterr().err.startswith("adjoin: ADJOIN_NUM_THREADS is 'many'")


def test_clearing_the_cache_removes_only_our_files(cache_folder):
    assert cli.main(["cache", "clear"]) == 0
    cache.fetch("key", NEON, lambda: b"code")
    (cache_folder / "notes.adjoin").write_text("not an entry")
    subprocess.run([sys.executable, "-m", "adjoin", "cache", "clear"], check=True)
    assert [file.name for file in cache_folder.iterdir()] == ["notes.adjoin"]
