import pytest


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "trace.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write
