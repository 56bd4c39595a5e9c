"""A local Ray in a process whose network namespace has only loopback.

Left to its defaults, Ray asks a route to a public address for its own IP, and asks the clouds'
metadata servers where it runs, even with usage statistics off. Both are turned off here, and the
namespace makes sure.
"""

import contextlib
import fcntl
import os
import pickle
import socket
import struct
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import cloudpickle

_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


@contextlib.contextmanager
def local_ray(tensorflow=False, cpus=2):
    """Gives `run(function)`, which calls a nested function in Ray's driver and gives its result.

    Without `tensorflow`, neither the driver nor the workers can import it.
    """
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
    try:
        subprocess.run([*unshare, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise RuntimeError(
            f"the Ray tests run only in a network namespace, and `{' '.join(unshare)}` cannot "
            "make one here. Run them on Linux, as root or with user namespaces allowed."
        ) from error
    with tempfile.TemporaryDirectory(prefix="ray") as folder:  # short, for the sockets in it
        if not tensorflow:
            Path(folder, "tensorflow.py").write_text("raise ModuleNotFoundError('tensorflow')\n")
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([folder, str(Path(__file__).parents[1])]),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # its address is then 127.0.0.1
        }
        command = [*unshare, sys.executable, "-m", "support.local_ray", folder, str(cpus)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=environment, cwd=folder, **pipes) as driver:

            def run(function):
                cloudpickle.dump(function, driver.stdin)
                driver.stdin.flush()
                result, failure = pickle.load(driver.stdout)
                assert not failure, failure
                return result

            yield run


def _serve(folder, cpus):
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))

    import ray
    from ray._private.node import Node

    # The process that asks the metadata servers. include_dashboard=False still starts it.
    assert hasattr(Node, "start_api_server")
    Node.start_api_server = lambda *args, **options: None
    ray.init(
        "local",
        num_cpus=cpus,
        include_dashboard=False,
        object_store_memory=256 << 20,
        _temp_dir=folder,
    )
    ray.data.DataContext.get_current().execution_options.preserve_order = True
    ray.data.DataContext.get_current().enable_progress_bars = False
    while sys.stdin.buffer.peek(1):
        try:
            answer = cloudpickle.dumps((pickle.load(sys.stdin.buffer)(), None))
        except Exception:
            answer = cloudpickle.dumps((None, traceback.format_exc()))
        answers.write(answer)
        answers.flush()
    ray.shutdown()


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2]))
