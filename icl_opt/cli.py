"""The `icl-opt` command: `show`, `verify`, `compare` and `falsify`, on a Python file."""

from __future__ import annotations

import argparse
import ctypes
import json
import os
import sys
import traceback
import types
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from importlib.util import decode_source
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import icl_opt
from icl_opt import baselines
from icl_opt.comparison.compare import compare
from icl_opt.errors import ICLError, SolverError, TaskError, printable_lines
from icl_opt.extras import require
from icl_opt.falsification.falsify import falsify
from icl_opt.learners.base import Learner
from icl_opt.learners.forms import FORMS
from icl_opt.learners.ideal import IdealLearner
from icl_opt.learners.stream import check_stream, load
from icl_opt.modeling import arguments
from icl_opt.verification.verify import verify

_OK, _NOT_OK, _BAD_INPUT, _INTERRUPTED = 0, 1, 2, 130

# Not "__main__", so that a script keeps its own demonstration behind the usual guard.
_MODULE = "__icl_opt_file__"

_PACKAGE = str(Path(__file__).parent) + os.sep

_STREAM = {"w": "the CVXPY variable", "tasks": "a list"}


class _Command(NamedTuple):
    """What a command does, the names that its file must define, and those that it may."""

    purpose: str
    required: Mapping[str, str]
    optional: Sequence[str]


_COMMANDS = {
    "show": _Command("print the program of each step", _STREAM, ("domain", "learner")),
    "verify": _Command("check the paper's propositions on the tasks", _STREAM, ("domain", "forms")),
    "compare": _Command("score several learners on the tasks", _STREAM, ("domain", "learners")),
    "falsify": _Command(
        "search for a stream on which two learners differ",
        {"first": "a function w -> learner", "second": "another", "family": "a task family"},
        ("data", "agree", "on", "trials", "seed", "time_limit"),
    ),
}


class _Answer(NamedTuple):
    text: str
    facts: dict[str, Any]
    ok: bool


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The exit status is 0 if all is ok, 1 if not, and 2 for bad input."""
    try:
        options = _parser().parse_args(argv)
    except SystemExit as stop:
        return _BAD_INPUT if stop.code else _OK
    try:
        with _printing_to_stderr(options.json), _plain_warnings():
            result = _run(options)
    except KeyboardInterrupt:
        print("icl-opt: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except (Exception, SystemExit) as error:
        print(printable_lines(_explained(error, options.file)), file=sys.stderr)
        return _NOT_OK if isinstance(error, SolverError) else _BAD_INPUT
    _show(json.dumps(result.facts, indent=2) if options.json else result.text)
    return _OK if result.ok else _NOT_OK


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="icl-opt",
        description="The Ideal Continual Learner, on the tasks that a Python file declares.",
        epilog="Exit status: 0 ok, 1 not ok, 2 bad usage or input.",
    )
    parser.add_argument("--version", action="version", version=f"icl-opt {icl_opt.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (purpose, required, optional) in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.")
        command.add_argument(
            "file",
            metavar="FILE.py",
            type=Path,
            help=f"Python, which is run: it defines {', '.join(required)} and, if wanted, "
            f"{', '.join(optional)}",
        )
        command.add_argument("--json", action="store_true", help="print JSON in place of a table")
        if name == "show":
            command.add_argument("--form", choices=FORMS, help="the form of the ideal learner")
            command.add_argument("--latex", action="store_true", help="print LaTeX")
        if name == "compare":
            command.add_argument("--plot", metavar="OUT.png", type=Path, help="save a picture too")
    return parser


def _run(options: argparse.Namespace) -> _Answer:
    # Before the file runs, which may take long and may change the working directory.
    picture = getattr(options, "plot", None)
    figure = None if picture is None else _figure(picture := picture.absolute())
    with _module_of(options.file) as names:
        _, required, optional = _COMMANDS[options.command]
        if missing := [name for name in required if name not in names]:
            wanted = ", and ".join(f"{name}, {what}" for name, what in required.items())
            raise TaskError(
                f"the file defines no {' and no '.join(missing)}. It must define {wanted}, "
                "outside any `if __name__ == '__main__':`."
            )
        if options.command == "falsify":
            return _falsified({key: names[key] for key in (*required, *optional) if key in names})
        w, tasks, domain = names["w"], names["tasks"], names.get("domain", ())
        if options.command == "show":
            own = None if options.form else names.get("learner")
            form = options.form or "exact"
            learner = IdealLearner(w, domain=domain, form=form) if own is None else own
            return _shown(learner, tasks, options.latex)
        if options.command == "verify":
            report = verify(w, tasks, domain=domain, forms=names.get("forms"))
            return _Answer(str(report), report.to_dict(), report.ok)
        learners = names.get("learners")
        result = compare(_usual_learners(w, domain) if learners is None else learners, tasks)
    if figure is not None:
        result.plot(figure.add_subplot())
        try:
            figure.savefig(picture, dpi=150)
        except OSError as error:
            raise TaskError(f"cannot write the picture {picture}: {error.strerror}.") from None
    return _Answer(str(result), result.to_dict(), result.ok)


def _shown(learner: Any, tasks: Any, as_latex: bool) -> _Answer:
    """Each step's formulation. A step is taken only if another follows."""
    if not isinstance(learner, Learner):
        raise TaskError(f"learner must be an icl.Learner; got {type(learner).__name__}.")
    check_stream(tasks)
    steps, last = [], None
    for number, item in enumerate(tasks, 1):
        if last is not None:
            learner.learn(last)
        formulation = learner.formulate(last := load(item, learner.w, number))
        steps.append({"step": number, "text": str(formulation), "latex": formulation.latex()})
    layout = "% step {step}\n\\[\n{latex}\n\\]" if as_latex else "Step {step}\n{text}"
    return _Answer("\n\n".join(map(layout.format_map, steps)), {"steps": steps}, True)


def _falsified(given: dict[str, Any]) -> _Answer:
    result, script = falsify(**given), None
    try:
        script = result.script() if result.found else None
    except TaskError as error:
        print(error, file=sys.stderr)
    text = str(result) if script is None else f"{result}\n\n{printable_lines(script).rstrip()}"
    is_ok = not result.found and result.trials > result.undecided
    return _Answer(text, result.to_dict() | {"script": script}, is_ok)


def _usual_learners(w: Any, domain: Any) -> dict[str, Learner]:
    """The learners that take any convex task and domain, and have nothing to tune."""
    domain = arguments.constraint_list(domain, "domain")  # a generator serves only once
    return {
        "ideal": IdealLearner(w, domain=domain),
        "sequential": baselines.Sequential(w, domain=domain),
        "rehearsal": baselines.Rehearsal(w, domain=domain),
    }


def _figure(path: Path) -> Any:
    figure = require("matplotlib.figure", "plot").Figure(layout="constrained")
    formats = figure.canvas.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        raise TaskError(f"--plot must end in one of .{', .'.join(formats)}; got {path.name!r}.")
    if not path.parent.is_dir():
        raise TaskError(f"--plot is in a folder that does not exist: {path.parent}.")
    return figure


@contextmanager
def _module_of(path: Path) -> Iterator[Mapping[str, Any]]:
    """The names that a file defines. It can import its neighbours, as a script can."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise TaskError(f"cannot read the file: {error.strerror}.") from None
    _check_text(source)
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    module.__file__ = str(path.absolute())
    saved = sys.argv, sys.path[:]
    sys.argv = [str(path)]
    sys.path.insert(0, str(path.resolve().parent))
    try:
        exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
        yield vars(module)
    finally:
        sys.argv, sys.path[:] = saved
        del sys.modules[_MODULE]


def _check_text(source: bytes) -> None:
    try:
        is_text = "\0" not in decode_source(source)
    except (SyntaxError, UnicodeError, LookupError):
        is_text = False
    if not is_text:
        raise TaskError(
            "it is not Python source: it is binary, or not in UTF-8 or the encoding that it "
            "declares. Give a .py file."
        )


def _explained(error: BaseException, path: Path) -> str:
    """An error's message under the lines of the user's file that led to it."""
    stack = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in stack if frame.filename == str(path)]
    place = f"{path}:{own[-1].lineno}" if own else str(path)
    if isinstance(error, SyntaxError) and error.filename:
        place, message = f"{error.filename}:{error.lineno}", f"SyntaxError: {error.msg}"
        return "\n    ".join([f"{place}: {message}", *(error.text or "").strip().splitlines()])
    if isinstance(error, SystemExit):
        message = f"the file called exit({error.code!r}), so nothing was checked."
    elif isinstance(error, MemoryError):
        detail = f" ({error})" if str(error) else ""
        message = f"MemoryError: out of memory{detail}. Use fewer unknowns or fewer rows."
    elif own or isinstance(error, ICLError):
        message = f"{type(error).__name__}: {error}"
    else:
        last = [frame for frame in stack if frame.filename.startswith(_PACKAGE)][-1]
        message = (
            f"{type(error).__name__}: {error} (unexpected, in {last.name} at "
            f"icl_opt/{last.filename.removeprefix(_PACKAGE)}:{last.lineno}; please report it)"
        )
    lines = [f"{place}: {message}", *(f"    {frame.line}" for frame in own[-1:] if frame.line)]
    callers = dict.fromkeys(frame.lineno for frame in reversed(own[:-1]))
    return "\n".join([*lines, *(f"  called from {path}:{line}" for line in callers)])


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Warnings as one line each, with no line of the launcher that ran us."""

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        print(printable_lines(f"{category.__name__}: {message}"), file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


@contextmanager
def _printing_to_stderr(wanted: bool) -> Iterator[None]:
    """Keep standard output clear of all that Python, a C library or a child process prints."""
    if not wanted:
        yield
        return
    _flush(sys.stdout)
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _flush(sys.__stdout__)
        with suppress(OSError, TypeError, AttributeError):  # C keeps a buffer of its own
            ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)


def _flush(stream: TextIO | None) -> None:
    if stream is not None and not stream.closed:
        stream.flush()


def _show(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # the reader has left, as `head` does; Python would flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
