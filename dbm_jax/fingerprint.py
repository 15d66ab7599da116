"""Fingerprints of the code that a stage runs, for the keys of checkpoints and caches.

A fingerprint is a hash of the object graph that is reachable from the stage: its fields, its
classes, their methods' bytecode, and each global, closure variable and import that the bytecode
refers to. It is computed from live objects, so it needs no source file, and comments, docstrings
and unreachable code do not affect it. An installed library contributes only its version.

Inputs that are not Python objects, such as a file that a method opens, are not covered.
"""

import collections
import contextlib
import dataclasses
import dis
import functools
import hashlib
import importlib
import importlib.util
import itertools
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

from dbm_jax.batch import Batch, Stream

_SCALAR_TYPES = type(None), bool, int, float, complex, str, bytes
_IGNORED_CLASS_MEMBERS = {"__init_subclass__", "__repr__", "__annotate_func__", "_abc_impl"}
_WRITE_ONLY_METHODS = {"append", "extend", "add"}
_VARIABLE_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"}

_last_class_hashes: dict[str, str] = {}


def hash_objects(*roots: Any, package: str = "") -> str:
    """Returns a SHA-256 hash of `roots` and of all the code and data that they can reach.

    Args:
        *roots: Any objects, such as functions, classes and their instances.
        package: A package whose code is hashed, like dbm_jax's, even if it is installed.
    """
    return _Traversal({"dbm_jax", package}).hash_graph(roots)


def compute_fingerprint(stage: Any) -> str:
    """Returns a hash of `stage`'s fields and of all the code and constants that it can reach.

    If the code has changed since the last call for a class of this name, as when a notebook
    redefines a function, JAX's in-memory caches are cleared: they hold traces of the old code.
    """
    name, package = repr(type(stage)), _get_package(type(stage).__module__)
    # A stage calls the methods of its arguments without referring to their classes by name.
    class_hash = hash_objects(type(stage), Stream, Batch, package=package)
    if _last_class_hashes.get(name, class_hash) != class_hash:
        jax.clear_caches()
    _last_class_hashes[name] = class_hash
    return hash_objects(class_hash, stage, package=package)


@dataclasses.dataclass(frozen=True)
class _Traversal:
    """A breadth-first traversal of an object graph.

    Attributes:
        source_packages: Packages whose code is traversed even if they are installed libraries.
    """

    source_packages: set[str]

    def hash_graph(self, roots: Sequence[Any]) -> str:
        hasher, queue = hashlib.sha256(), collections.deque(roots)
        visited: dict[int, tuple[int, Any]] = {}  # Holds each object, so that no id is reused.
        while queue:
            value = queue.popleft()
            if type(value) in _SCALAR_TYPES:
                token = value if type(value) is bytes else repr(value).encode()
            elif id(value) in visited:
                token = b"@%d" % visited[id(value)][0]
            else:
                if type(value) not in (tuple, frozenset, types.CodeType):  # Python interns these.
                    visited[id(value)] = len(visited), value
                children = self._get_children(value)
                queue.extend(children)
                token = f"{type(value).__name__}/{len(children)}".encode()
            hasher.update(b"%d:%b" % (len(token), token))
        return hasher.hexdigest()

    def _get_children(self, value: Any) -> Sequence[Any]:
        """Returns the objects that determine the behaviour of `value`."""
        match value:
            case _ if type(value) in (tuple, list):
                return value
            case set() | frozenset():
                return sorted(value, key=repr)
            case types.MappingProxyType():
                return list(value.items())
            case types.CodeType():
                return _disassemble(value)
            case types.ModuleType():
                return [self._get_library_version(value.__name__) or _get_members(vars(value))]
            case _ if callable(value) and (reference := self._get_library_reference(value)):
                return reference
            case types.FunctionType():
                return list(self._get_function_children(value))
            case type():
                return [value.__name__, value.__bases__, _get_members(vars(value))]
            case types.MethodType():
                return value.__func__, value.__self__
            case property():
                return value.fget, value.fset
            case staticmethod() | classmethod():
                return [value.__func__]
            case _ if dataclasses.is_dataclass(value):
                fields = dataclasses.fields(value)
                return [type(value), *(getattr(value, field.name, None) for field in fields)]
            case _ if "__wrapped__" in getattr(value, "__dict__", ()):  # `jit`, `custom_vjp`, ...
                return [
                    x for key, x in vars(value).items() if callable(x) and key != "__annotate__"
                ]
        return _get_state(value)

    def _get_function_children(self, function: types.FunctionType) -> Iterator[Any]:
        code, closure = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The variable is unbound.
                closure[name] = cell.cell_contents
        yield function.__defaults__, function.__kwdefaults__
        if version := self._get_library_version(function.__globals__.get("__name__")):
            yield version, code.co_qualname, closure  # A decorator's wrapper, or an optimiser.
            return
        yield code, _get_members(vars(function))
        scope = collections.ChainMap(closure, function.__globals__)
        for name, *attributes in _find_variables(code):
            if name in scope:
                yield self._resolve_attributes(scope[name], attributes)
            elif name in ("globals", "eval", "exec"):  # Any global may be looked up by its name.
                yield _get_members(function.__globals__)
        for name, imported_names in _find_imports(code):
            yield self._resolve_import(name, imported_names, function.__globals__)

    def _resolve_attributes(self, value: Any, attributes: Sequence[str]) -> Any:
        """Narrows `module.a.b` to that member, so that the rest of the module is not hashed."""
        for name in attributes:
            if isinstance(value, list | set) and name in _WRITE_ONLY_METHODS:
                return None
            is_module = isinstance(value, types.ModuleType)
            if not is_module or self._get_library_version(value.__name__):
                break
            value = getattr(value, name, None)
        return value

    def _resolve_import(self, name: str, imported_names: Sequence[str], scope: dict) -> Any:
        """Returns what an import statement in a function body binds. Libraries are not imported."""
        try:
            name = importlib.util.resolve_name(name, scope.get("__package__"))
            if version := self._get_library_version(name):
                return version
            module = importlib.__import__(name, fromlist=imported_names or ["__name__"])
        except ImportError:
            return None
        return [getattr(module, member, None) for member in imported_names] or module

    def _get_library_reference(self, value: Any) -> tuple[str, str] | None:
        """Returns the version and name of a function or class that a library exports."""
        module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
        version = self._get_library_version(module)
        if version and getattr(sys.modules.get(str(module)), str(name), None) is value:
            return version, f"{module}.{name}"
        return None

    def _get_library_version(self, module_name: object) -> str | None:
        if module_name == "dbm_jax.compilation":  # Its cache settings affect no result.
            return "compilation"
        package = _get_package(module_name)
        is_source = package in self.source_packages and package not in sys.stdlib_module_names
        return None if is_source else _find_installed_version(package)


def _get_package(module_name: object) -> str:
    return str(module_name).partition(".")[0]


@functools.cache
def _find_installed_version(package: str) -> str | None:
    """Returns the name and version of an installed package, or None for any other code."""
    if package in sys.stdlib_module_names:
        return package
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # `__main__` has no spec in a notebook or script.
        return None
    location = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    if not {"site-packages", "dist-packages"} & set(Path(location or "").parts):
        return None
    with contextlib.suppress(metadata.PackageNotFoundError):
        return f"{package} {metadata.version(package)}"
    distributions = metadata.packages_distributions().get(package, [])  # Slow: it reads them all.
    return " ".join([package, *sorted(map(metadata.version, distributions))])


def _get_members(namespace: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Returns the attributes of a class, module or function, without Python's own metadata."""
    return [
        (name, member)
        for name, member in sorted(namespace.items())
        if name not in _IGNORED_CLASS_MEMBERS and (not name.startswith("__") or callable(member))
    ]


def _get_state(value: Any) -> list[Any]:
    """Returns the type of `value`, and what `pickle` would store or else its attributes."""
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        return [type(value), getattr(value, "__dict__", None)]
    parts = [reduced] if isinstance(reduced, str) else reduced
    return [type(value), *(list(x) if isinstance(x, Iterator) else x for x in parts)]


@functools.cache
def _get_instructions(code: types.CodeType) -> list[dis.Instruction]:
    return [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]


def _disassemble(code: types.CodeType) -> list[Any]:
    """Returns the signature and instructions of `code`, without line numbers or docstring."""
    if code.co_name == "__annotate__":
        return []
    signature = code.co_varnames, code.co_argcount, code.co_kwonlyargcount
    instructions = _get_instructions(code)
    operations = [(x.opname, x.opcode in dis.hasconst or (x.arg, x.argval)) for x in instructions]
    constants = [x.argval for x in instructions if x.opcode in dis.hasconst]
    return [repr((signature, operations)), code.co_exceptiontable, *constants]


def _iterate_code(code: types.CodeType) -> Iterator[list[dis.Instruction]]:
    """Yields the instructions of `code`, then those of each function that is nested in it."""
    yield _get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType) and constant.co_name != "__annotate__":
            yield from _iterate_code(constant)


def _find_variables(code: types.CodeType) -> list[tuple[str, ...]]:
    """Returns each non-local variable that `code` loads, with the attributes that follow it."""
    paths = set()
    for instructions in _iterate_code(code):
        for index, instruction in enumerate(instructions):
            if instruction.opname in _VARIABLE_LOADS:
                following = instructions[index + 1 :]
                loads = itertools.takewhile(lambda x: x.opname == "LOAD_ATTR", following)
                paths.add((instruction.argval, *(load.argval for load in loads)))
    return sorted(paths)


def _find_imports(code: types.CodeType) -> Iterator[tuple[str, Sequence[str]]]:
    """Yields the module name and the `from` list of each import statement in `code`."""
    for instructions in _iterate_code(code):
        for index, instruction in enumerate(instructions):
            if instruction.opname == "IMPORT_NAME":
                level, imported_names = (x.argval for x in instructions[index - 2 : index])
                yield "." * level + instruction.argval, imported_names or ()
