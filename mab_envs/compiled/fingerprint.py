"""Hashes loaded code together with every function, class and constant that it references.

The hash is taken from the objects in memory, which are what Numba compiles. A source file that is
edited after its import therefore cannot give old code a new hash, and the way in which a helper was
imported does not matter.

User code can reference objects whose effect on the machine code is unknown, such as a function that
Numba has already compiled. Its description is then marked as incomplete, and it is not cached.
"""

import dis
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

import numba
import numpy as np

from mab_envs.compiled.numba_internals import TYPE_DESCRIPTORS
from mab_envs.compiled.pipeline import DEBUG

PROJECT_PACKAGES = frozenset({"mab_envs", "agents"})
# Code from these is identified by its name alone.
_LIBRARY_PACKAGES = frozenset(
    {"numpy", "numba", "llvmlite", "math", "builtins", "operator", "_operator", "sys"}
    | {"itertools", "collections", "_collections", "functools", "inspect", "types", "typing"}
    | {"cmath", "gc", "re"}
)
_LOAD_GLOBAL = dis.opmap["LOAD_GLOBAL"]
_RAISE = dis.opmap["RAISE_VARARGS"]
_MAX_SHORT_NAME_COUNT = 128  # a larger index into co_names needs an EXTENDED_ARG instruction
_MAX_CACHED_CODE_OBJECTS = 4096
_PRINTABLE_TYPES = (np.dtype, *TYPE_DESCRIPTORS)
_SCALAR_TYPES = (int, float, complex, str, bytes, slice, range, np.generic, type(None))

Definition = FunctionType | type | ModuleType


class Description(NamedTuple):
    """The content of one definition, and the other definitions that it references."""

    text: str
    references: list[Definition]
    is_complete: bool  # whether equal descriptions imply equal machine code


def compute_digest(text: str) -> str:
    """Return an 80-bit hexadecimal hash of `text`."""
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def compute_fingerprint(roots: object, *, memoized: bool = True) -> str:
    """Hash `roots` and all that it references.

    Args:
        roots: A function, class or constant, or a nested tuple of them.
        memoized: Reuse the description of each definition from its first traversal.
    """
    describe = _describe_memoized if memoized else _describe_definition
    references: list[Definition] = []
    texts = [_describe_value(roots, references)]
    descriptions = _traverse(references, describe)
    indices = {definition: index for index, definition in enumerate(descriptions)}
    for text, targets, _ in descriptions.values():
        texts.append(f"{text}{[indices[target] for target in targets]}")
    return compute_digest("".join(texts))


def find_dependencies(roots: object) -> list[Definition]:
    """Return the functions, classes and modules that `roots` references, outside libraries."""
    references: list[Definition] = []
    _describe_value(roots, references)
    return list(_traverse(references, _describe_memoized))


def is_fingerprint_complete(roots: object) -> bool:
    """Return whether the fingerprint of `roots` determines the code that is compiled from it."""
    return all(_describe_memoized(item).is_complete for item in find_dependencies(roots))


def record_user_code(definition: Definition) -> None:
    """Memoize the description of user code that is being compiled, for `refresh_user_code`."""
    if is_user_code(definition):
        _describe_memoized(definition)


def refresh_user_code(definitions: Iterable[Definition]) -> bool:
    """Return whether any of `definitions` has changed, and if so, clear the memoized user code."""
    if all(_describe_user_code(item) == _describe_user_code_memoized(item) for item in definitions):
        return False
    _describe_user_code_memoized.cache_clear()
    return True


def is_project_code(definition: Definition) -> bool:
    """Return whether `definition` belongs to mab-envs itself."""
    return get_package_name(definition) in PROJECT_PACKAGES


def is_user_code(definition: Definition) -> bool:
    """Return whether `definition` belongs neither to mab-envs nor to a library that it compiles."""
    return not is_project_code(definition) and get_package_name(definition) not in _LIBRARY_PACKAGES


def iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and the code of its nested functions and comprehensions."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iterate_code_objects(constant)


def get_referenced_globals(function: FunctionType) -> dict[str, object]:
    """Return the global variables that `function` reads."""
    names = _find_global_names(function.__code__)
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


@functools.lru_cache(maxsize=_MAX_CACHED_CODE_OBJECTS)
def _find_global_names(outer_code: CodeType) -> list[str]:
    names: list[str] = []
    for code in iterate_code_objects(outer_code):
        if len(code.co_names) > _MAX_SHORT_NAME_COUNT:
            names += code.co_names
            continue
        # dis.get_instructions would add tens of milliseconds to each start-up.
        instructions = zip(code.co_code[::2], code.co_code[1::2], strict=True)
        names += [code.co_names[arg >> 1] for opcode, arg in instructions if opcode == _LOAD_GLOBAL]
    return names


def _traverse(
    roots: Iterable[Definition], describe: Callable[[Definition], Description]
) -> dict[Definition, Description]:
    descriptions: dict[Definition, Description] = {}
    pending = list(roots)
    while pending:
        definition = pending.pop()
        if definition not in descriptions:
            descriptions[definition] = describe(definition)
            pending += descriptions[definition].references
    return descriptions


def _describe_definition(definition: Definition) -> Description:
    return (_describe_user_code if is_user_code(definition) else _describe_project_code)(definition)


def _describe_memoized(definition: Definition) -> Description:
    if is_user_code(definition):
        return _describe_user_code_memoized(definition)
    return _describe_project_code_memoized(definition)


def _describe_project_code(definition: Definition) -> Description:
    content: object
    if isinstance(definition, FunctionType):
        content = _hash_bytecode(definition.__code__), _get_variables(definition), vars(definition)
    elif isinstance(definition, ModuleType):
        content = {name: value for name, value in vars(definition).items() if name[:2] != "__"}
    elif issubclass(definition, numba.types.Type):
        # Its data model and operators are registered by its module, not referenced by its users.
        content = sys.modules[definition.__module__]
    else:
        members = vars(definition).items()
        content = (
            definition.__bases__,
            {name: value for name, value in members if name[:2] != "__" and name != "_abc_impl"},
        )
    return _create_description(definition, content, True)


def _describe_user_code(definition: Definition) -> Description:
    """Describe what Numba reads of a function or a named tuple, and nothing of other classes."""
    if isinstance(definition, FunctionType):
        variables = _get_variables(definition)
        # Numba rejects mutable containers, so only code that runs in Python can read one.
        constants = {
            name: value
            for name, value in variables.items()
            if not isinstance(value, list | dict | set)
        }
        options = vars(definition).get("_inline_options")
        content = (
            _hash_bytecode(definition.__code__),
            _get_locations(definition),
            constants,
            options,
        )
        return _create_description(definition, content, all(map(_is_known, variables.values())))
    if _is_named_tuple_class(definition):
        members = inspect.getmembers(definition, inspect.isfunction)
        methods = {name: method for name, method in members if not name.startswith("_")}
        fields = [getattr(definition, name, None) for name in ("_fields", "_field_defaults")]
        return _create_description(definition, (fields, methods), True)
    return _create_description(definition, None, False)


_describe_project_code_memoized = functools.cache(_describe_project_code)
_describe_user_code_memoized = functools.cache(_describe_user_code)


def _create_description(definition: Definition, content: object, is_complete: bool) -> Description:
    references: list[Definition] = []
    text = _get_qualified_name(definition) + _describe_value(content, references)
    return Description(compute_digest(text), references, is_complete)


def _is_named_tuple_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields")


def _is_known(value: object) -> bool:
    """Return whether the description of `value` determines how Numba compiles its use."""
    if isinstance(value, tuple):
        return all(map(_is_known, value))
    if isinstance(value, FunctionType) and is_user_code(value):
        return "_inline_options" in vars(value)  # Otherwise its implementation is elsewhere.
    if isinstance(value, (*_SCALAR_TYPES, *_PRINTABLE_TYPES, np.ndarray, Definition)):
        return True
    if vars(np).get(getattr(value, "__name__", "")) is value:
        return True
    if hasattr(value, "__wrapped__"):
        return isinstance(value.__wrapped__, FunctionType) and not is_user_code(value.__wrapped__)
    return inspect.isbuiltin(value) and value.__module__ in _LIBRARY_PACKAGES


@functools.lru_cache(maxsize=_MAX_CACHED_CODE_OBJECTS)
def _hash_bytecode(outer_code: CodeType) -> str:
    content = [
        (
            code.co_code,
            code.co_exceptiontable,
            code.co_names,
            code.co_varnames[: code.co_argcount + code.co_kwonlyargcount],
            [constant for constant in code.co_consts if not isinstance(constant, CodeType)],
        )
        for code in iterate_code_objects(outer_code)
    ]
    return compute_digest(_describe_value(content, []))


def _get_locations(function: FunctionType) -> object:
    """Return the file and lines of the code whose run-time errors name them."""
    return [
        (code.co_filename, code.co_firstlineno, code.co_linetable)
        for code in iterate_code_objects(function.__code__)
        if DEBUG or _RAISE in code.co_code[::2]
    ]


def _get_variables(function: FunctionType) -> dict[str, object]:
    """Return the globals, closure variables and defaults of `function`, by dotted name."""
    attribute_names = [
        name for code in iterate_code_objects(function.__code__) for name in code.co_names
    ]
    variables = {
        **get_referenced_globals(function),
        **{f"<cell {i}>": cell.cell_contents for i, cell in enumerate(function.__closure__ or ())},
        "<defaults>": (function.__defaults__, *(function.__kwdefaults__ or {}).items()),
    }
    return dict(_expand_modules(variables, attribute_names, ()))


def _expand_modules(
    variables: dict[str, object], attribute_names: list[str], parents: tuple[object, ...]
) -> Iterator[tuple[str, object]]:
    """Yield `variables`, with each module replaced by its members in `attribute_names`."""
    for name, value in variables.items():
        if not isinstance(value, ModuleType) or get_package_name(value) in _LIBRARY_PACKAGES:
            yield name, value
        elif not any(value is parent for parent in parents):
            members = {
                f"{name}.{key}": vars(value)[key]
                for key in (*attribute_names, "__getattr__")  # which can supply any other member
                if key in vars(value) and (key != "__getattr__" or is_user_code(value))
            }
            yield from _expand_modules(members, attribute_names, (*parents, value))


def _describe_value(value: object, references: list[Definition]) -> str:
    """Return a text that is equal in every process, and append the definitions in `value`."""
    if isinstance(value, _SCALAR_TYPES):
        return f"{type(value).__name__} {value!r}"
    if isinstance(value, Definition):
        if get_package_name(value) not in _LIBRARY_PACKAGES:
            references.append(value)
        return _get_qualified_name(value)
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    parts: Iterable[object] = ()
    if isinstance(value, tuple | list):
        parts = value
    elif isinstance(value, dict):
        parts = value.items()
    elif isinstance(value, set | frozenset):
        parts = sorted(value, key=repr)
    elif isinstance(value, functools.partial):
        parts = value.func, value.args, value.keywords
    elif isinstance(value, _PRINTABLE_TYPES):
        parts = [str(value)]
    elif callable(value):  # Numba's dispatchers and intrinsics wrap a Python function
        parts = [getattr(value, name, None) for name in ("__wrapped__", "__module__", "__name__")]
    texts = [_describe_value(part, references) for part in (type(value), *parts)]
    return f"({','.join(texts)})"


def _get_qualified_name(definition: Definition) -> str:
    if isinstance(definition, ModuleType):
        return definition.__name__
    return f"{definition.__module__}.{definition.__qualname__}"


def get_package_name(definition: Definition) -> str:
    """Return the name of the top-level package that defines `definition`."""
    return _get_qualified_name(definition).partition(".")[0]
