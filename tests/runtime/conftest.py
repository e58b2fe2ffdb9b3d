import pytest

from adjoin.runtime import support, threads


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ADJOIN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("ADJOIN_NUM_THREADS", raising=False)
    return tmp_path / "cache"


@pytest.fixture(autouse=True, scope="module")
def own_pool():
    """These tests are of Adjoin's own pool, though others in this process may have imported PyTorch."""
    threads._Adopt(support.address("adjoin_adopt_pytorch"))(None, None, None)
    yield
    threads.adopt_pytorch()
