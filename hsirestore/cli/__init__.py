"""The command line. A command's module, and torch with it, loads only once the arguments are parsed."""

import re
import signal
import sys
import warnings
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module

from hsirestore.cli.arguments import parser

_MODULES = {
    "info": "info",
    "evaluate": "scoring",
    "degrade": "rewriting",
    "denoise": "rewriting",
    "upscale": "rewriting",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    args = parser().parse_args(argv)
    # Being told to stop must unwind as Ctrl-C does, so that no partial file is left.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warn_once = cache(partial(_tell, "warning"))
            warnings.showwarning = lambda message, *_: warn_once(str(message))
            getattr(import_module(f"hsirestore.cli.{_MODULES[args.command]}"), args.command)(args)
    except (MemoryError, ModuleNotFoundError, OSError, TypeError, ValueError) as error:
        _tell("error", str(error) or "out of memory")
        return 1
    except KeyboardInterrupt:
        _tell("error", "interrupted")
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _tell(kind: str, message: object) -> None:
    """One line on standard error, with the library's arguments spelt as options."""
    text = re.sub(r"\b(?:overwrite=True|band_axis|variable) \((--[a-z-]+)\)", r"\1", " ".join(str(message).split()))
    text = re.sub(r"\bdata_range=?(?=[ ,])|\bdata_range=", "--data-range ", text).replace(
        " or through mask=", " or no-data"
    )
    print(f"hsirestore: {kind}: {' '.join(text.split())}", file=sys.stderr)
