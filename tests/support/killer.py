"""Runs real jobs in forked children, and sends each a SIGKILL. Beam is imported only once.

Reads lines of [function, arguments, options, number, delay], and answers each with the exit code.
The signal is sent `delay` seconds after the child has begun its `number`th storage operation.
"""

import gc
import json
import os
import signal
import sys
import time
import traceback

import pytest

import tfshard
from support.fixed_costs import lower_fixed_costs
from support.operations import Script, intercepted, write_directly_from
from support.scene_routes import cut_small


def child(function, arguments, options, number, pipe):
    def tell(script, operation, perform):
        os.write(pipe, b"!")
        return perform()

    try:
        with intercepted(Script(number, tell)):
            getattr(tfshard, function)(*arguments, **options)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main():
    lower_fixed_costs()
    cut_small(patch := pytest.MonkeyPatch())
    write_directly_from(2 << 20, patch)
    function, arguments, options = json.loads(sys.stdin.readline())
    getattr(tfshard, function)(*arguments, **options)  # loads whatever a job imports late
    gc.freeze()  # or a collection in a child would copy the whole heap
    print("ready", flush=True)
    for line in sys.stdin:
        *job, delay = json.loads(line)
        reading, writing = os.pipe()
        if (pid := os.fork()) == 0:
            child(*job, writing)
        os.close(writing)
        os.read(reading, 1)
        os.close(reading)
        time.sleep(delay)
        os.kill(pid, signal.SIGKILL)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


if __name__ == "__main__":
    main()
