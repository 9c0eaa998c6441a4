import json
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from tests.history.past import drill_series
from tests.support.drill import recorded_drill
from tests.support.prometheus import running_prometheus
from tokenpager.cli import main


@pytest.fixture(scope="session")
def prometheus():
    """Holds the drill as the job `chat`. A test that loads more uses a job and a time of its own."""
    with running_prometheus() as running:
        running.load(drill_series())
        yield running


@dataclass
class Verbs:
    folder: Path
    url: str

    def spec(self, data=None, name="tokenpager.yaml"):
        (path := self.folder / name).write_text(yaml.safe_dump({"version": 1, **(data or recorded_drill().spec)}))
        return str(path)

    def run(self, verb, start, end, *options, spec=None, url=None):
        times = ["--from", str(start), "--to", str(end)]
        arguments = [verb, "--spec", self.spec(spec), "--prometheus", url or self.url, *times, *map(str, options)]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    def json(self, *arguments, **options):
        result = self.run(*arguments, "--json", **options)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)


@pytest.fixture
def verbs(prometheus, tmp_path):
    return Verbs(tmp_path, prometheus.base_url)
