"""The command line. A command's module, and torch with it, loads only once the arguments are parsed."""

import re
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module

from hsirestore._core.checks import ArgumentError
from hsirestore.cli.arguments import parse

_MODULES = {
    "info": "info",
    "noise": "noise",
    "evaluate": "scoring",
    "degrade": "rewriting",
    "denoise": "rewriting",
    "inpaint": "rewriting",
    "upscale": "rewriting",
    "sharpen": "rewriting",
    "apply": "rewriting",
    "convert": "converting",
    "orthorectify": "converting",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    args = parse(argv)
    # Being told to stop must unwind as Ctrl-C does, so that no partial file is left.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warn_once = cache(partial(_tell, "warning"))
            warnings.showwarning = lambda message, *_: warn_once(str(message))
            command = getattr(import_module(f"hsirestore.cli.{_MODULES[args.command]}"), args.command)
            if getattr(args, "out_dir", None) is None:
                command(args)
            else:
                failures = import_module("hsirestore.cli._batch").run_each(command, args)
                for path, failure in failures.items():
                    _tell("failed", f"{path}: {_message(failure, args)}")
                return int(bool(failures))
    except (MemoryError, ModuleNotFoundError, OSError, TypeError, ValueError) as error:
        _tell("error", _message(error, args))
        return 1
    except RuntimeError as error:
        if not re.search("out of memory|allocate memory", str(error)):  # as torch says it
            raise
        _tell("error", "out of memory")
        return 1
    except KeyboardInterrupt:
        _tell("error", "interrupted")
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _message(error: Exception, args: Namespace) -> str:
    """With the library's argument spelt as the command's option, if it has one."""
    if not isinstance(error, ArgumentError):
        return str(error) or ("out of memory" if isinstance(error, MemoryError) else type(error).__name__)
    name = error.argument.partition("=")[0]
    return (
        f"{error.before}--{name.replace('_', '-')}{error.after}"
        if name in args and name not in ("bands", "window")
        else str(error)
    )


def _tell(kind: str, message: str) -> None:
    """One line on standard error."""
    print(f"hsirestore: {kind}: {' '.join(message.splitlines())}", file=sys.stderr)
