import pytest

from tests.diagnose.conftest import job  # noqa: F401
from tests.history.conftest import Verbs
from tests.support.prometheus import running_prometheus


@pytest.fixture(scope="package")
def prometheus():
    with running_prometheus() as running:
        yield running


@pytest.fixture
def verbs(prometheus, tmp_path):
    return Verbs(tmp_path, prometheus.base_url)
