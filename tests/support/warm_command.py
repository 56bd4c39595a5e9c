"""Runs `tfshard` in a fork of a process that has imported Beam, a small job's largest cost.

The fork gets the caller's arguments, streams, folder and environment. It does not show what an
import prints, and all forks hash strings alike: `support.jobs.cold_cli` is for such tests.

    warm_command.py ask SOCKET ARGUMENT...    runs a command, and ends as it does
    warm_command.py serve SOCKET              is the server, which ends when its stdin closes
"""

import atexit
import functools
import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress

# The others start anew, as they must work with only their own imports.
_WITH_BEAM = ("compact", "convert", "delete", "index", "run")
_READ_AT_START = ("ARROW_", "LANG", "LC_", "PYTHON", "TMPDIR", "TZ")
_STREAMS = [0, 1, 2]


def warm_command():
    """Returns the words that stand for `tfshard`."""
    settings = frozenset(item for item in os.environ.items() if item[0].startswith(_READ_AT_START))
    return [sys.executable, "-I", "-S", __file__, "ask", _start_server(settings)]


@functools.cache
def _start_server(settings):
    """Returns the address of the server for these settings of the environment."""
    folder = tempfile.TemporaryDirectory()
    address = os.path.join(folder.name, "socket")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = [sys.executable, "-P", __file__, "serve", address]
    server = subprocess.Popen(command, cwd=folder.name, **pipes)
    atexit.register(_stop_server, server, folder)
    if (line := server.stdout.readline()) != b"ready\n":
        raise RuntimeError((line + server.communicate()[0]).decode())
    return address


def _stop_server(server, folder):
    server.kill()
    server.wait()
    folder.cleanup()


def _ask(address, arguments):
    if not arguments or arguments[0] not in _WITH_BEAM:
        os.execv(sys.executable, [sys.executable, "-P", "-m", "tfshard", *arguments])
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"\0"], _STREAMS)
        connection.sendall(json.dumps([arguments, os.getcwd(), dict(os.environ)]).encode() + b"\n")
        status = int(connection.makefile().read())
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


def _serve(address):
    """Returns only in a new fork, with the connection that it is for."""
    gc.disable()
    import tfshard.cli
    import tfshard.pipelines.launch

    tfshard.pipelines.launch.import_beam()
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, _reap)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        os.write(1, b"ready\n")
        while 0 not in select.select([0, listener], [], [])[0]:
            connection, _ = listener.accept()
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return connection
            connection.close()
    os._exit(0)


def _reap(*_):
    """Waits for the forks that have ended, so that `time` counts their CPU."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _answer(connection):
    _, streams, _, _ = socket.recv_fds(connection, 1, len(_STREAMS))
    with connection.makefile() as request:
        arguments, folder, environment = json.loads(request.readline())
    if job := os.fork():
        _report_end(job, connection)
    connection.close()
    for theirs, ours in zip(streams, _STREAMS, strict=True):
        os.dup2(theirs, ours)
        os.close(theirs)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    runpy.run_module("tfshard", run_name="__main__", alter_sys=True)


def _report_end(job, connection):
    def end_with_caller():
        connection.recv(1)
        os.kill(job, signal.SIGKILL)

    try:
        threading.Thread(target=end_with_caller).start()
        connection.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(job, 0)[1]))
    finally:
        os._exit(0)


if __name__ == "__main__":
    if sys.argv[1] == "ask":
        _ask(sys.argv[2], sys.argv[3:])
    else:
        _answer(_serve(sys.argv[2]))
