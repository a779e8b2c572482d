import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file into the test's own working folder, and gives its name."""
    monkeypatch.chdir(tmp_path)

    def write_file(content, name="data.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write_file
