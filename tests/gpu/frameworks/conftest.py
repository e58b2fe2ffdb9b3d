import pytest

from tests.support.emulator import ON_HARDWARE, frameworks, gpu_under_test


@pytest.fixture
def gpu():
    """One order of threads is enough for the host's side."""
    with gpu_under_test() as watched:
        yield watched


@pytest.fixture
def cuda(gpu, monkeypatch):
    return frameworks.RealTorch() if ON_HARDWARE else frameworks.MockTorch(monkeypatch)


@pytest.fixture(params=["torch", "cupy"])
def framework(request, gpu, monkeypatch):
    if request.param == "torch":
        return request.getfixturevalue("cuda")
    return frameworks.RealCupy() if ON_HARDWARE else frameworks.MockCupy(monkeypatch)
