import pytest

from tests.diagnose.constructed import PERIODS
from tests.support.prometheus import running_prometheus
from tests.support.specs import plan_of
from tokenpager.live.history.diagnose import diagnose


@pytest.fixture(scope="package")
def shared_prometheus():
    with running_prometheus() as server:
        yield server


@pytest.fixture
def prometheus(shared_prometheus):
    shared_prometheus.warnings.clear()
    return shared_prometheus


@pytest.fixture
def job(request):
    """A job of the test's own, so that tests can share one Prometheus."""
    return "".join(letter if letter.isalnum() else "-" for letter in request.node.name)[-48:].strip("-")


@pytest.fixture
def judged(prometheus, job):
    """Loads constructed series, and gives the diagnosis of their one model."""

    def judge(series, periods=PERIODS, **target):
        prometheus.load(series)
        # GPUs are selected by job, or other tests' would be found.
        spec = {"targets": {job: {"engine": "vllm", "selector": {"job": job}, **target}}}
        plan = plan_of(spec | {"gpus": {"selector": {"job": job}}})
        (found,) = diagnose(prometheus, periods, plan).diagnoses
        return found

    return judge
