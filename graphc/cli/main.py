"""The command line: its options, its subcommands, and how it ends."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Sequence

from graphc import __version__, ir
from graphc.api.targets import find_target
from graphc.cli import doctor, functions
from graphc.report.formatting import quantity
from graphc_runtime.errors import GraphcError
from graphc_runtime.toolchain import cache

FAILED, INTERRUPTED, CLOSED_PIPE = 1, 130, 141  # argparse ends with 2 for a wrong command line
_STATUS = "exit status: 0 done, 1 failed, 2 wrong command line"
_SHAPES = """\
shapes, one for each argument:
  3,4             float64[3,4]
  n,3             the size n is chosen at each call
  'float32[n,3]'  with a dtype: float32, float64, int32, int64 or bool
  '[]'            a scalar

FUNCTION may also be a Compiled, which needs no shapes. FILE.py is run, as an import would run it.
"""


def main(arguments: Sequence[str] | None = None) -> int:
    if sys.stdout is None:
        return _fail("cannot write: the standard output is closed.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            return _run(_parsed(sys.argv[1:] if arguments is None else arguments))
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        # Python flushes once more as it exits, and would report the same failure.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return CLOSED_PIPE if isinstance(error, BrokenPipeError) else _fail(_reason(error))


def _run(options: argparse.Namespace) -> int:
    try:
        return int(options.run(options) or 0)
    except (functions.UserError, GraphcError) as error:
        if getattr(options, "traceback", False):
            raise
        return _fail(error.message if isinstance(error, GraphcError) else str(error))
    except OSError as error:
        if error.filename is None:  # it is about the standard output
            raise
        return _fail(_reason(error))


def _reason(error: OSError) -> str:
    return f"{error.filename or 'cannot write'}: {error.strerror}."


def _fail(message: str) -> int:
    print("graphc:", "\n".join(map(ir.printable, message.splitlines())), file=sys.stderr)
    return FAILED


def _show(options: argparse.Namespace) -> None:
    compiled = functions.compiled(options)
    if options.html is not None:
        compiled.report(options.html)
        print(options.html)
    else:
        print(compiled.source.rstrip() if options.source else compiled.explain(options.full))


def _export(options: argparse.Namespace) -> None:
    name = options.function.name.rpartition(".")[2] if options.name is None else options.name
    compiled = functions.compiled(options)
    print(*compiled.export(options.folder, name, quote_source=options.quote_source), sep="\n")


def _cache(options: argparse.Namespace) -> int:
    before, folder = cache.size(), cache.folder()
    if options.action == "size":
        print(f"{quantity(before, 'B')} of at most {quantity(cache.limit(), 'B')}, in {folder}")
        return 0
    cache.clear()
    if left := cache.size():
        return _fail(f"{quantity(left, 'B')} could not be removed from {folder}.")
    print(f"Removed {quantity(before, 'B')} from {folder}")
    return 0


def _parsed(arguments: Sequence[str]) -> argparse.Namespace:
    about = "Look into what graphc generates, export it, and check this machine."
    # No abbreviations: a new option would change what a script's `--t` means.
    parser = argparse.ArgumentParser("graphc", description=about, allow_abbrev=False)
    parser.epilog = _STATUS
    parser.add_argument("--version", action="version", version=f"graphc {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(
        name: str, run: Callable[[argparse.Namespace], int | None], about: str, more: str = ""
    ) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        added.epilog, added.formatter_class = more + _STATUS, argparse.RawDescriptionHelpFormatter
        added.set_defaults(run=run)
        return added

    example = "\nexample:\n  graphc show model.py:loss 3 n,3 --order 2\n\n"
    show = command("show", _show, "explain how a function is compiled", _SHAPES + example)
    _add_function(show)
    views = show.add_mutually_exclusive_group()
    views.add_argument("--full", action="store_true", help="cut nothing short")
    views.add_argument("--source", action="store_true", help="print only the generated code")
    views.add_argument("--html", metavar="PATH", help="write a report with a picture instead")

    example = "\nexample:\n  graphc export model.py:loss 3 n,3 --order 1 --name loss_gradient\n\n"
    export = command("export", _export, "write a function as C or CUDA files", _SHAPES + example)
    _add_function(export)
    export.add_argument("--folder", default="exported", help="where to (default: exported)")
    export.add_argument("--name", help="of the files and the C function (default: FUNCTION)")
    quoting = "quote in the header the lines of FILE.py that a bad size or index can come from"
    export.add_argument("--quote-source", action="store_true", help=quoting)

    command("doctor", lambda options: doctor.examine(), "check the compiler, BLAS, CUDA and more")
    caching = command("cache", _cache, "give the size of the cache of built code, or clear it")
    caching.add_argument("action", nargs="?", choices=["size", "clear"], default="size")
    if arguments and arguments[0] in commands.choices:  # so that shapes may follow options
        return commands.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments)


def _add_function(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("function", metavar="FILE.py:FUNCTION", type=functions.place, help="what to compile")
    add("shapes", metavar="SHAPE", nargs="*", type=functions.shape, help="see below")
    order = "differentiate K times: 1 gives the gradient or Jacobian, 2 the Hessian"
    add("--order", metavar="K", type=_whole_number, default=0, help=order)
    wrt = "the argument to differentiate in, by name or position (default: the first)"
    add("--wrt", metavar="ARGUMENT", help=wrt)
    add("--target", type=_target, help="c (the default), cuda or numpy")
    add("--traceback", action="store_true", help="show an error's whole traceback")


def _whole_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 2):
        raise argparse.ArgumentTypeError(f"expected a number from 0 to 99, got {text!r}")
    return int(text)


def _target(name: str) -> str:
    try:
        find_target(name)
    except GraphcError as error:
        raise argparse.ArgumentTypeError(error.message.removeprefix("target: ")) from None
    return name
