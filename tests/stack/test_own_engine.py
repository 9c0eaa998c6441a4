"""An engine that only the user's own catalogue file describes, in compose, Kubernetes and `up`."""

import subprocess

import pytest
import yaml
from click.testing import CliRunner

from tests.support.stack import running_up
from tests.support.tools import free_port, tool
from tests.up import stand_in
from tokenpager.cli import main
from tokenpager.plan import load_plan

ENGINE = """
has_model: true
sources:
  running: [{metric: "vllm:num_requests_running"}]
  waiting: [{metric: "vllm:num_requests_waiting"}]
  prompt_tokens: [{metric: "vllm:prompt_tokens_total"}]
  completions: [{metric: "vllm:request_params_n_count"}]
  generation_tokens: [{metric: "vllm:generation_tokens_total", scale: 0.000001}]
launch:
  program: [%s, serve]
  args:
    always: ["--weights={model}", --served-model-name, "{name}", '{"a": 1}']
    gpu: [--on-gpu]
  health_path: /ready
  cpu_image: example.com/mine:1
"""
SERVED = {"engine": "spec", "model": "{port}", "serve": {"model": "m", "gpus": 0}}


def generate(folder, engine=ENGINE % "mine", **spec):
    (folder / "own").mkdir()
    (folder / "own/Spec.yaml").write_text(engine)  # named like the probe's own file
    spec = {"version": 1, "catalogue": ["own/Spec.yaml"], "targets": {"chat": SERVED}, **spec}
    (folder / "tokenpager.yaml").write_text(yaml.safe_dump(spec))
    return CliRunner().invoke(main, ["generate", "--spec", str(folder / "tokenpager.yaml")])


def assert_the_probe_knows_it(files, folder):
    """In a folder with nothing else, as in its container."""
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    (target,) = load_plan(folder / "spec.yaml").targets
    assert str(target.engine.sources["generation_tokens"][0].scale) == "0.000001"


def test_compose_starts_it_and_gives_the_probe_its_file(tmp_path):
    assert generate(tmp_path).exit_code == 0
    chat = yaml.safe_load((tmp_path / "docker-compose.yml").read_text())["services"]["chat"]
    assert "example.com/mine:1" in chat["image"]
    assert " ".join(chat["entrypoint"] + chat["command"]) == (
        'mine serve --weights=m --served-model-name {port} {"a": 1} --host 0.0.0.0 --port 8000'
    )
    assert ":8000/ready" in chat["healthcheck"]["test"][-1]
    assert_the_probe_knows_it({f.name: f.read_text() for f in (tmp_path / "stack/probe").iterdir()}, tmp_path / "in")


def test_kubernetes_gives_the_probe_its_file(tmp_path):
    targets = {"chat": {"engine": "spec", "urls": ["a:1"]}}
    result = generate(tmp_path, targets=targets, kubernetes={"namespace": "a"}, probe={"image": "example.com/probe:1"})
    assert result.exit_code == 0, result.output
    text = subprocess.check_output([tool("conda/bin/kustomize"), "build", tmp_path / "kubernetes"])
    built = yaml.load_all(text, yaml.CBaseLoader)
    (held,) = (made["data"] for made in built if "spec.yaml" in made.get("data", ()))
    assert_the_probe_knows_it(held, tmp_path / "in")


def test_up_starts_it_and_the_probe(tmp_path):
    stand_in.install(tmp_path / "mine")
    (tmp_path / "spec.yml").write_text(ENGINE % (tmp_path / "mine"))
    served = SERVED | {"serve": SERVED["serve"] | {"port": free_port()}}
    with running_up(tmp_path, {"catalogue": ["spec.yml"], "targets": {"chat": served}, "scrape_interval": "1s"}) as up:
        up.wait_until(lambda: up.prometheus.query('tokenpager_probe_state{target="chat"}'), 60, "the probe's verdict")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{name}", "{nmae}", "own/Spec.yaml:12: always: '{nmae}' is not a known placeholder"),
        ("cpu_image", "gpu_image", "no image is known for spec on a CPU; name one under `image`"),
        ("  program:", "  embed:", "but not spec, whose file has no `launch`"),
    ],
)
def test_a_wrong_launch_section_is_explained(tmp_path, old, new, message):
    result = generate(tmp_path, (ENGINE % "mine").replace(old, new))
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
