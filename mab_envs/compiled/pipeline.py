"""Numba compiler pipelines that optimize a kernel once, after its callees are linked into it.

By default, Numba optimizes each callee and generates machine code for it, and repeats both for
every caller above it. This module uses Numba's private APIs, as `numba_internals` does.
"""

import collections
import gc
import os
import re
from collections.abc import Callable, Iterator
from types import CodeType

import llvmlite.binding as llvm
import llvmlite.ir
from numba.core import codegen, compiler, config, ir, lowering, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.typing import templates

DEBUG = os.environ.get("MAB_DEBUG", "") not in ("", "0")

# Code loads its Numba environment if it needs Python objects at run time, as `print` does.
_ENVIRONMENT_LOAD = re.compile(r' = load [^@\n]*@"_ZN08NumbaEnv')


class _InlineLibrary(codegen.JITCodeLibrary):
    """The LLVM IR of a function that is only linked into its callers."""

    needs_environment = False

    def add_ir_module(self, module: llvmlite.ir.Module) -> None:
        self.needs_environment |= _ENVIRONMENT_LOAD.search(str(module)) is not None
        super().add_ir_module(module)

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        """Shrink the function with a few cheap passes, before each caller copies it."""
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self.codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        if self.needs_environment:  # which is attached to a symbol in the machine code
            super()._finalize_final_module()
        self._finalized = True


class _KernelLibrary(_InlineLibrary):
    """The machine code of a kernel, which has no reference counts to prune."""

    def _optimize_final_module(self) -> None:
        _internalize_callees(self._final_module)
        if DEBUG:
            self._inline_without_optimizing()
        else:
            # -O2 compiles faster than -O3. It still unrolls loops, which vectorizing `x**2` needs.
            passes, builder = self.codegen._module_pass_manager(opt=min(config.OPT, 2))
            passes.run(self._final_module, builder)

    def _inline_without_optimizing(self) -> None:
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, self.codegen._pass_builder())
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.add_function_attribute("noinline")
                function.add_function_attribute("optnone")  # selects the fast code generator

    def _finalize_final_module(self) -> None:
        codegen.JITCodeLibrary._finalize_final_module(self)


class _JitLibrary(codegen.JITCodeLibrary):
    """The machine code of a function that Python calls, which may allocate."""

    def _optimize_final_module(self) -> None:
        _internalize_callees(self._final_module)
        super()._optimize_final_module()


def _internalize_callees(module: llvm.ModuleRef) -> None:
    """Hide the callees' symbols, whose names are unique only within the compiling process."""
    for function in module.functions:
        if function.name.startswith("_ZN") and function.linkage == llvm.Linkage.linkonce_odr:
            function.linkage = llvm.Linkage.internal


class _Lower(lowering.Lower):
    def _find_singly_assigned_variable(self) -> None:
        """Keep arguments and other constants of the entry block out of stack slots.

        Copying a state to and from the stack takes hundreds of instructions at each use.
        """
        super()._find_singly_assigned_variable()
        # With reference counting, a variable without a stack slot could be released twice.
        if self.func_ir.func_id.is_generator or self.context.enable_nrt:
            return
        targets = {
            label: [statement.target.name for statement in block.find_insts(ir.Assign)]
            for label, block in self.func_ir.blocks.items()
        }
        counts = collections.Counter(name for names in targets.values() for name in names)
        self._singly_assigned_vars |= {name for name in targets[min(targets)] if counts[name] == 1}


@register_pass(mutates_CFG=True, analysis_only=False)
class _LoweringPass(typed_passes.NativeLowering):
    _name = "mab_envs_lowering"
    lowering_class = _Lower


class JitCompiler(compiler.Compiler):
    """Compiles a `jit` function."""

    library_class: type = _JitLibrary

    def compile_extra(self, function: Callable[..., object]) -> compiler.CompileResult:
        """Compile `function` into a new `library_class`."""
        state = self.state
        state.library = self.library_class(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        was_enabled = gc.isenabled()
        gc.disable()  # Nearly all objects that the compiler allocates are still in use.
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class KernelCompiler(JitCompiler):
    """Compiles a function that does not allocate, without the passes that it cannot need."""

    library_class: type = _KernelLibrary

    def define_pipelines(self) -> list[PassManager]:
        """Return Numba's pipeline, with `_LoweringPass` and without the unneeded passes."""
        (manager,) = super().define_pipelines()
        skipped = [typed_passes.NopythonRewrites]  # It fuses array expressions, which allocate.
        if not any(isinstance(item, CodeType) for item in self.state.func_id.code.co_consts):
            skipped += [untyped_passes.InlineClosureLikes, untyped_passes.MakeFunctionToJitFunction]
        manager.passes = [
            (_LoweringPass if step is typed_passes.NativeLowering else step, description)
            for step, description in manager.passes
            if step not in skipped
        ]
        manager.finalize()
        return [manager]


class InlineCompiler(KernelCompiler):
    """Compiles an `inline` function or a method of a state to LLVM IR."""

    library_class: type = _InlineLibrary

    def compile_extra(self, function: Callable[..., object]) -> compiler.CompileResult:
        """Compile `function`, and register it for calls from compiled code only."""
        self.state.flags.no_compile = True
        result = super().compile_extra(function)
        context, library = result.target_context, result.library
        if library.needs_environment:
            library.finalize()
            library.codegen.set_env(context.get_env_name(result.fndesc), result.environment)
        # Numba identifies compiled code by its entry point, which must be a built-in function.
        entry_point: object = [].copy
        context.insert_user_function(entry_point, result.fndesc, [library])
        return result._replace(entry_point=entry_point)


def discard_inline_code() -> None:
    """Make Numba compile every `inline` function and method again, with its current globals."""
    for template in templates.builtin_registry.functions:
        if getattr(template, "_jit_options", {}).get("pipeline_class") is InlineCompiler:
            template._impl_cache.clear()


def is_self_contained(library: codegen.CodeLibrary) -> bool:
    """Return whether `library` is valid in another process that has the same fingerprint.

    It is not if it contains an address, needs Python objects, or calls code that was registered
    with Numba outside this package, such as a third-party overload of a NumPy function.
    """
    return not library.has_dynamic_globals and not any(
        getattr(item, "needs_environment", False) or _has_third_party_code(item)
        for item in _iterate_libraries(library, set())
    )


def _iterate_libraries(
    library: codegen.CodeLibrary, visited: set[codegen.CodeLibrary]
) -> Iterator[codegen.CodeLibrary]:
    if library not in visited:
        visited.add(library)
        yield library
        for callee in library._linking_libraries:
            yield from _iterate_libraries(callee, visited)


def _has_third_party_code(library: codegen.CodeLibrary) -> bool:
    return not isinstance(library, _InlineLibrary | _JitLibrary) and any(
        function.name.startswith("_ZN") and not function.name.startswith("_ZN5numba")
        for function in library.get_defined_functions()
    )
