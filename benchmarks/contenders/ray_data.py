"""Ray Data, in a network namespace that has only loopback.

Left to its defaults, Ray asks the clouds' metadata servers where it runs.
"""

import atexit
import fcntl
import logging
import os
import shutil
import socket
import struct
import tempfile
from pathlib import Path

os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # its address is then 127.0.0.1

import ray
from ray._private.node import Node

from benchmarks.contenders.offline import require_only_loopback

_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def start(cpus: int) -> None:
    require_only_loopback("Ray")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    # The process that asks the metadata servers. include_dashboard=False still starts it.
    assert hasattr(Node, "start_api_server")
    Node.start_api_server = lambda *arguments, **options: None
    folder = tempfile.mkdtemp(prefix="ray")  # short, for the sockets in it
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    ray.init(
        "local",
        num_cpus=cpus,
        include_dashboard=False,
        object_store_memory=1 << 30,
        log_to_driver=False,
        logging_level="ERROR",
        _temp_dir=folder,
    )
    atexit.register(ray.shutdown)
    ray.data.DataContext.get_current().enable_progress_bars = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)


def to_parquet(files: list[Path], folder: Path) -> None:
    records = ray.data.read_tfrecords(list(map(str, files)), override_num_blocks=len(files))
    records.write_parquet(str(folder))
