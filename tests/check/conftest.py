import pytest


@pytest.fixture(autouse=True)
def _own_folder_and_docker(tmp_path, monkeypatch):
    """No test finds the repository's spec, or this machine's Docker and API key."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TOKENPAGER_API_KEY", raising=False)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-docker.sock")


@pytest.fixture
def saved(tmp_path):
    def save(content, name="scrape.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return save
