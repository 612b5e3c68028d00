from tests.kernels.conftest import gpu_only  # noqa: F401
