"""A Ray cluster on loopback. It prints its address, and lives until standard input closes."""

import sys

import ray
from ray._private.node import Node

if __name__ == "__main__":
    # Even with usage statistics and the dashboard off, this process asks for cloud metadata.
    Node.start_api_server = lambda *arguments, **options: None
    context = ray.init(
        address="local",
        num_cpus=2,
        num_gpus=0,
        include_dashboard=False,
        object_store_memory=100 << 20,
        logging_level="ERROR",
        log_to_driver=False,
    )
    print(context.address_info["gcs_address"], flush=True)
    sys.stdin.read()
    ray.shutdown()
