"""The import hook that serves the table's old names. It runs at every start, so it imports next to nothing."""

import sys
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType

from gpumend.moved.table import MEMBERS, MODULES, NAMES

_ROOT = "gpumend."
_WITH_OLD_NAMES = {path.rpartition(".")[0] for path in NAMES} | {path.rsplit(".", 2)[0] for path in MEMBERS}


def _warn(old: str, new: str) -> None:
    warnings.warn(f"{_ROOT}{old} is now {_ROOT}{new}", DeprecationWarning, stacklevel=3)


def _locate(module: str, name: str) -> tuple[str, str]:
    """The module and the name under which an old module's name is found now."""
    new_module, _, new_name = NAMES.get(f"{module}.{name}", f"{MODULES.get(module)}.{name}").rpartition(".")
    return new_module, new_name


class _GoneModule(ModuleType):
    """Stands where a module was. Reading or setting one of its names reaches the name's new place."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.__overwritten__: dict[str, list[object]] = {}

    def __getattr__(self, name: str) -> object:
        module = self.__name__.removeprefix(_ROOT)
        if name.startswith("__") or f"{module}.{name}" in MODULES:
            raise AttributeError(name)
        new_module, new_name = _locate(module, name)
        value = getattr(import_module(_ROOT + new_module), new_name)
        _warn(f"{module}.{name}", f"{new_module}.{new_name}")
        return value

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("__") or isinstance(value, _GoneModule):
            super().__setattr__(name, value)
        else:
            new_module, new_name = _locate(self.__name__.removeprefix(_ROOT), name)
            home = import_module(_ROOT + new_module)
            if hasattr(home, new_name):
                self.__overwritten__.setdefault(name, []).append(getattr(home, new_name))
            setattr(home, new_name, value)

    def __delattr__(self, name: str) -> None:
        """Undoes the last assignment. mock.patch and monkeypatch end a patch this way."""
        new_module, new_name = _locate(self.__name__.removeprefix(_ROOT), name)
        home = import_module(_ROOT + new_module)
        if earlier := self.__overwritten__.get(name):
            setattr(home, new_name, earlier.pop())
        else:
            delattr(home, new_name)

    def __dir__(self) -> list[str]:
        return dir(import_module(_ROOT + MODULES[self.__name__.removeprefix(_ROOT)]))


class _GoneLoader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _GoneModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        old = self.name.removeprefix(_ROOT)
        _warn(old, MODULES[old])

    def get_code(self, fullname: str) -> CodeType:
        """What `python -m` runs."""
        new = _ROOT + MODULES[fullname.removeprefix(_ROOT)]
        return compile(f"import runpy; runpy.run_module({new!r}, run_name='__main__', alter_sys=True)", new, "exec")


def _old_names_of(module: str) -> Callable[[str], object]:
    """The `__getattr__` for a module that is still there, and has lost some of its names."""

    def old_name(name: str) -> object:
        if f"{module}.{name}" not in NAMES:
            raise AttributeError(f"module {_ROOT + module!r} has no attribute {name!r}")
        new_module, new_name = _locate(module, name)
        _warn(f"{module}.{name}", f"{new_module}.{new_name}")
        return getattr(import_module(_ROOT + new_module), new_name)

    return old_name


class _OldMember:
    """A class's attribute under its old name."""

    def __init__(self, path: str, new_name: str) -> None:
        self._path, self._new_name = path, new_name

    def __get__(self, instance: object, owner: type) -> object:
        _warn(self._path, f"{self._path.rpartition('.')[0]}.{self._new_name}")
        return getattr(owner if instance is None else instance, self._new_name)


class _OldNamesLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        name = self.name.removeprefix(_ROOT)
        vars(module)["__getattr__"] = _old_names_of(name)
        for path, new_name in MEMBERS.items():
            home, class_name, old_name = path.rsplit(".", 2)
            if home == name:
                setattr(getattr(module, class_name), old_name, _OldMember(path, new_name))


class _Finder:
    def find_spec(self, fullname: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        name = fullname.removeprefix(_ROOT) if fullname.startswith(_ROOT) else ""
        if name in MODULES:
            is_package = any(other.startswith(f"{name}.") for other in MODULES)
            return ModuleSpec(fullname, _GoneLoader(fullname, ""), is_package=is_package)
        spec = PathFinder.find_spec(fullname, path) if name in _WITH_OLD_NAMES else None
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _OldNamesLoader(fullname, spec.origin)
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
