"""The `tfshard` command. Results go to stdout; progress, warnings and errors go to stderr."""

import atexit
import gc
import logging
import os
import signal
import sys
import traceback
import warnings

import click

from tfshard._version import VERSION
from tfshard.cli import inspecting, revising, running
from tfshard.cli.failure import message_and_status
from tfshard.cli.output import say, warn
from tfshard.streams import lossy, reopen_closed_streams


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(VERSION, prog_name="tfshard")
def tfshard() -> None:
    """Turn tables into even, indexed TFRecord shards, and look inside any TFRecords.

    Exit status: 0 done, 1 the data or the job failed, 2 wrong usage.
    Set TFSHARD_TRACEBACK=1 to see an error's traceback.
    """


for command in (*running.COMMANDS, *revising.COMMANDS, *inspecting.COMMANDS):
    tfshard.add_command(command)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        (warn if record.levelno >= logging.WARNING else say)(record.getMessage())


def main() -> None:
    # Beam's modules are a million objects that never become garbage. Looking through them again
    # and again while they load, and once more at exit, would be a fifth of a small job's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    reopen_closed_streams()
    sys.stderr = lossy(sys.stderr, 2)
    logger = logging.getLogger("tfshard")
    logger.handlers, logger.propagate = [_StderrHandler()], False
    logger.setLevel(logging.INFO)
    warnings.showwarning = lambda message, *_, **__: warn(str(message))
    # A scheduler's request to stop is handled as Ctrl-C is.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(tfshard.main(prog_name="tfshard", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except (Exception, KeyboardInterrupt) as error:
        message, status = message_and_status(error)
        if os.environ.get("TFSHARD_TRACEBACK") and not isinstance(error, click.ClickException):
            traceback.print_exc()
        say(f"error: {message}")
        sys.exit(status)
