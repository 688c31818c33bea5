import pytest


@pytest.fixture
def policy(tmp_path):
    """Writes a policy, with its version."""

    def write(text, name="policy.toml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"version = 1\n{text}\n")
        return tmp_path / name

    return write
