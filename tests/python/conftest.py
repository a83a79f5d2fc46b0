import numpy as np
import pytest

from graphs import TARGETS


def pytest_addoption(parser):
    parser.addoption("--graphs", type=int, default=150, help="how many random graphs to check")
    parser.addoption("--first-graph", type=int, default=0, help="the first random graph's number")


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param
