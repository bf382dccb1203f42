"""The command line. A command's module, and torch with it, loads only once the arguments are parsed."""

import io
import re
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, partial
from importlib import import_module

from hsirestore._core.checks import ArgumentError
from hsirestore.cli.arguments import parse


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack σ, or a letter of a file's name
    args = parse(argv)
    try:
        with ExitStack() as stack, warnings.catch_warnings():
            # Being told to stop must unwind as Ctrl-C does, so that no partial file is left. nohup keeps its say.
            for stop in (getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP")):
                if stop and signal.getsignal(stop) != signal.SIG_IGN:
                    stack.callback(signal.signal, stop, signal.signal(stop, signal.default_int_handler))
            warn_once = cache(partial(_tell, "warning"))
            warnings.showwarning = lambda message, *_: warn_once(str(message))
            return _run(args)
    except (MemoryError, ModuleNotFoundError, OSError, TypeError, ValueError) as error:
        _tell("error", _message(error, args))
    except RuntimeError as error:
        if not re.search("out of memory|allocate memory", str(error)):  # as torch says it
            raise
        _tell("error", "out of memory")
    except KeyboardInterrupt:
        _tell("error", "interrupted")
        return 130
    return 1


def _run(args: Namespace) -> int:
    from hsirestore.cli import _batch, _files
    from hsirestore.io.siblings import listing_once

    command = getattr(import_module(f"hsirestore.cli.{args.module}"), args.command)
    with listing_once():
        if getattr(args, "out_dir", None) is None:
            _files.check_outputs(args)
            command(args)
            return 0
        failures = [f"{path}: {_message(error, args)}" for path, error in _batch.failures_of(command, args)]
    for failure in failures:
        _tell("failed", failure)
    return int(bool(failures))


def _message(error: Exception, args: Namespace) -> str:
    """With the library's argument spelt as the command's option, if it has one."""
    if isinstance(error, ArgumentError):
        name = error.argument.partition("=")[0]
        if name in args and name not in ("bands", "window"):
            return f"{error.before}--{name.replace('_', '-')}{error.after}"
    return str(error) or ("out of memory" if isinstance(error, MemoryError) else type(error).__name__)


def _tell(kind: str, message: str) -> None:
    """One line on standard error."""
    print(f"hsirestore: {kind}: {' '.join(message.splitlines())}", file=sys.stderr)
