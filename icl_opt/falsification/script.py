"""Writing objects back as Python: imports for what is installed, and source for the user's own."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
import sys
import sysconfig
import types
from typing import Any

import numpy as np

from icl_opt.errors import TaskError
from icl_opt.falsification.sources import source_of

_ALIASES = {"icl_opt": "icl", "cvxpy": "cp", "numpy": "np"}
_PUBLIC = ("icl_opt", "icl_opt.baselines", "icl_opt.families")
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class Script:
    """The head of a program, which grows by what each `expression` needs."""

    def __init__(self) -> None:
        self._imports: list[str] = []
        self._definitions: list[str] = []
        self._bound: dict[str, Any] = {}

    def text(self, body: str) -> str:
        return "\n\n\n".join(["\n".join(sorted(self._imports)), *self._definitions, body])

    def unused(self, name: str) -> str:
        return self.unused(f"{name}_") if name in self._bound else name

    def module(self, name: str) -> str:
        """The name under which a module is imported."""
        module, alias = sys.modules[name], _ALIASES.get(name, name.replace(".", "_"))
        while self._bound.get(alias, module) is not module:
            alias += "_"
        self._bind(alias, module)
        return alias

    def callee(self, value: Any) -> str:
        text = self.expression(value)
        return f"({text})" if text.startswith("lambda") else text

    def expression(self, value: Any) -> str:
        """Python that gives the value, once the head has run."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        if value is None or type(value) in (bool, int, float, str, bytes, range):
            return repr(value)
        if isinstance(value, np.ndarray):
            return f"{self.module('numpy')}.array({self.expression(value.tolist())})"
        if type(value) in (list, tuple):
            items = ", ".join(map(self.expression, value))
            return (
                f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
            )
        if type(value) is dict:
            pairs = (f"{self.expression(k)}: {self.expression(v)}" for k, v in value.items())
            return "{" + ", ".join(pairs) + "}"
        if isinstance(value, functools.partial):
            return self._call(functools.partial, (value.func, *value.args), value.keywords)
        if inspect.isclass(value) or inspect.isroutine(value) or isinstance(value, np.ufunc):
            return self._imported(value) or self._defined(value)
        return self._instance(value)

    def _call(self, function: Any, args: Any, keywords: dict[str, Any]) -> str:
        named = [f"{name}={self.expression(value)}" for name, value in keywords.items()]
        return f"{self.callee(function)}({', '.join([*map(self.expression, args), *named])})"

    def _instance(self, value: Any) -> str:
        """An object that holds just the arguments that it was made with, such as a slack."""
        kind, held = type(value), getattr(value, "__dict__", {})
        if dataclasses.is_dataclass(value) or kind.__module__.startswith("icl_opt."):
            names = inspect.signature(kind).parameters
            if set(names) == set(held):
                return self._call(kind, (), {name: held[name] for name in names})
        raise TaskError(
            f"a learner or the family uses a {kind.__name__}, which cannot be written as Python. "
            "Make it inside the function that needs it. The result's data hold the counterexample."
        )

    def _imported(self, value: Any) -> str | None:
        name, home = value.__name__, getattr(value, "__module__", None) or "numpy"
        for public in _PUBLIC if home.startswith("icl_opt.") else ():
            if getattr(sys.modules.get(public), name, None) is value:
                return f"{self.module('icl_opt')}{public.removeprefix('icl_opt')}.{name}"
        file = getattr(sys.modules.get(home), "__file__", None) or ""
        is_installed = home.partition(".")[0] in sys.stdlib_module_names | set(_ALIASES)
        if (is_installed or file.startswith(_INSTALLED)) and not home.startswith("__"):
            return self._from_module(value)
        return None

    def _from_module(self, value: Any) -> str | None:
        name, home = value.__name__, getattr(value, "__module__", None) or "numpy"
        for module in (home.partition(".")[0], home):
            if getattr(sys.modules.get(module), name, None) is value:
                return f"{self.module(module)}.{name}"
        return None

    def _defined(self, value: Any) -> str:
        """The name of a function or a class whose source joins the head; a lambda's own text."""
        name = value.__name__
        if self._bound.get(name) is value:
            return name
        source = source_of(value)
        if source is None:  # typed at a prompt, where the script can be pasted too
            if (found := self._from_module(value)) is None:
                raise TaskError(f"the source of {name} cannot be found. Define it in a file.")
            return found
        if name != "<lambda>":
            self._claim(name, value)
        for used, item in source.uses.items():
            self._bind(used, item)
        if name == "<lambda>":
            return source.text
        self._definitions.append(source.text)
        return name

    def _bind(self, name: str, value: Any) -> None:
        if name in self._bound and self._bound[name] is value:
            return
        if isinstance(value, types.ModuleType):
            self._claim(name, value)
            self._imports.append(
                f"import {value.__name__}" + f" as {name}" * (name != value.__name__)
            )
        elif (text := self.expression(value)) != name:
            self._claim(name, value)
            self._definitions.append(f"{name} = {text}")

    def _claim(self, name: str, value: Any) -> None:
        if self._bound.setdefault(name, value) is not value:
            raise TaskError(f"two different things are called {name}. Rename one of them.")
