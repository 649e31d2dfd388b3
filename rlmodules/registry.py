"""Names for the parts that a config picks, and the import of a user's files that add to them."""

import importlib
import importlib.util
import inspect
import os
import pkgutil
import sys
from annotationlib import Format
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import Any

from rlmodules.errors import ConfigError, require, require_known, unknown

PLUGINS: dict[str, str] = {}
"""The user's files that are imported, by module name. Workers import the ones that they need."""


class Registry[T]:
    """The built-in entries are in the modules of `package`, which are imported only when a name is looked up."""

    def __init__(self, kind: str, package: str | None = None) -> None:
        self.kind, self.package = kind, package
        self.entries: dict[str, Any] = {}

    def register[E](self, name: str) -> Callable[[E], E]:
        def add(entry: E) -> E:
            if name not in self.entries or not getattr(entry, "__module__", "").startswith("rlmodules."):
                self.entries[name] = entry  # a user's entry wins over ours, whichever comes first
            return entry

        return add

    def names(self) -> list[str]:
        self._import_until(None)
        return sorted(self.entries)

    def __contains__(self, name: str) -> bool:
        self._import_until(name)
        return name in self.entries

    def __getitem__(self, name: str) -> T:
        if name not in self:
            raise unknown(self.kind, name, self.names())
        return self.entries[name]

    def find(self, name: str) -> T:
        """By registered name, dotted path, `file.py` or `file.py:attribute`."""
        file, _, attribute = name.rpartition(":") if ".py:" in name else (name, "", "")
        if file.endswith(".py"):
            return self._entry_of(import_plugin(file), attribute)
        if "." not in name or name in self:
            return self[name]
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            found = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise ConfigError(f"Cannot import {self.kind} '{name}': {error}") from error
        return self._entry_of(found, "") if isinstance(found, ModuleType) else found

    def _entry_of(self, module: ModuleType, attribute: str) -> Any:
        """The attribute that is named, or else the one named like the kind, or else the only one."""
        if hasattr(module, attribute or self.kind):
            return getattr(module, attribute or self.kind)
        own = {name: value for name, value in vars(module).items() if inspect.getmodule(value) is module}
        public = [name for name, value in own.items() if callable(value) and not name.startswith("_")]
        candidates = [name for name in public if self.kind in name.lower()] or public
        require(
            len(candidates) == 1 and not attribute,
            f"'{module.__file__}' has no `{attribute or self.kind}`. Name one of {public} as FILE.py:NAME.",
        )
        return own[candidates[0]]

    def _import_until(self, name: str | None) -> None:
        if self.package and name not in self.entries:
            modules = [module.name for module in pkgutil.iter_modules(importlib.import_module(self.package).__path__)]
            for module in sorted(modules, key=lambda module: module != name):
                if name not in self.entries:
                    importlib.import_module(f"{self.package}.{module}")


class FolderRegistry[T](Registry[T]):
    """Files named `<kind>s/<name>_<kind>.py` in the working folder register themselves."""

    def files(self) -> dict[str, str]:
        suffix = f"_{self.kind}.py"
        return {path.name.removesuffix(suffix): str(path) for path in Path(f"{self.kind}s").glob(f"*{suffix}")}

    def names(self) -> list[str]:
        return sorted({*super().names(), *self.files()})

    def find(self, name: str) -> T:
        return super().find(self.files().get(name, name))


def import_plugin(file: str) -> ModuleType:
    """Import `file` as a module named after it, so that a `class_path` can point into it."""
    path = Path(file).resolve()
    require(path.is_file() and path.suffix == ".py", f"'{file}' is not a Python file.")
    name = path.stem.replace(".", "_")
    for known in name, *PLUGINS:
        if getattr(sys.modules.get(known), "__file__", None) == str(path):
            return sys.modules[known]
    while name in sys.modules or ((other := importlib.util.find_spec(name)) and other.origin not in (None, str(path))):
        name += "_"
    spec = plugin_spec(name, str(path))
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        del sys.modules[name]
        lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f", line {lines[-1]}" if lines else ""  # a syntax error names its own
        raise ConfigError(f"Cannot import '{file}'{place}: {type(error).__name__}: {error}") from error
    PLUGINS[name] = str(path)
    return module


def plugin_spec(name: str, path: str) -> Any:
    loader: Any = _PluginLoader(name, path)
    return importlib.util.spec_from_file_location(name, path, loader=loader)


class _PluginLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        """A pending `lazy import` cannot be sent to a worker, and there it would count against a verdict's time."""
        super().exec_module(module)
        for name in list(vars(module)):
            with suppress(Exception):  # it is raised again where the name is used
                getattr(module, name)


def subclasses(kind: type) -> list[type]:
    children: list[type] = kind.__subclasses__()
    return [*(child, *subclasses(child)) for child in children]


def as_function(entry: Any, method: str) -> Callable[..., Any]:
    """A function as it is. Of a class, an instance's `method`, or else the instance itself."""
    if inspect.isclass(entry):
        instance = entry()
        function: Any = getattr(instance, method, instance)
        return function
    return entry


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """Also of a user's function whose annotations name something that only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def check_call(entry: Any, method: str, *arguments: str) -> None:
    """Refuse a user's function or class that cannot be called as it will be, without making an instance."""
    wanted, name = f"({', '.join(arguments)})", getattr(entry, "__name__", repr(entry))
    function = entry
    if inspect.isclass(entry):
        names = [n for n in (method, "__call__") if any(n in vars(kind) for kind in entry.__mro__)]
        require(names, f"{name} needs a method `{method}` or `__call__`, which takes {wanted}.")
        function = getattr(entry, names[0])
        arguments += ("self",) * inspect.isfunction(inspect.getattr_static(entry, names[0]))
    try:
        signature(function).bind(*arguments)
    except TypeError as error:
        raise ConfigError(f"{name} must take {wanted}: {error}.") from error


def check_options(function: Callable[..., Any], options: dict[str, Any]) -> None:
    parameters = signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        require_known("option", options, parameters)


def defaults_of(function: Callable[..., Any]) -> dict[str, Any]:
    """By parameter. One without a default has a value that equals no option."""
    return {name: parameter.default for name, parameter in signature(function).parameters.items()}
