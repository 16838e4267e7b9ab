import gc
import math
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Return the directory of real data, which is outside the repository."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real data is not beside this checkout")
    return directory


@pytest.fixture(autouse=True)
def disable_precompilation(monkeypatch):
    """Start no compiling processes, since the other test workers keep every core busy."""
    monkeypatch.setattr("agents.evaluation.precompilation.MIN_AGENT_COUNT", math.inf)


def pytest_collection_finish():
    """Keep the garbage collector from repeatedly traversing the imported libraries."""
    gc.freeze()
    gc.set_threshold(100_000)


def pytest_collection_modifyitems(items):
    """Start the longest test first, so that the other workers stay busy while it compiles."""
    items.sort(key=lambda item: item.name != "test_builtin_kernels_stay_in_bounds")
