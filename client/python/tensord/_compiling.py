"""Tells the plugin what it cannot read in a program, by way of the compile options.

tensord_name                the function's name
tensord_is_pure             is there if no callback has an effect
tensord_ending              the number of its Ending
tensord_parameter_memories  a digit for each parameter, which is its place in _MEMORY_KINDS
tensord_result_memories     the same for the results
"""

from typing import Any

from jax._src import compiler
from jaxlib.mlir import ir

from tensord._library import PLATFORM
from tensord._loops import ending_of
from tensord._partitioning import report_inspections

_MEMORY_KINDS = ("device", "pinned_host", "unpinned_host")  # In the order of pjrt_kind.
_EFFECT_MARK = "tensord.has_effects"


def note_effect(module: Any) -> None:
    module.operation.attributes[_EFFECT_MARK] = ir.BoolAttr.get(True)


def _memory_digits(main: Any, list_name: str) -> str:
    if list_name not in main.attributes:
        return ""
    kinds = (
        one["mhlo.memory_kind"].value if "mhlo.memory_kind" in one else "device" for one in main.attributes[list_name]
    )
    return "".join(str(_MEMORY_KINDS.index(kind)) for kind in kinds)


def _describe(module: Any) -> dict[str, str]:
    attributes = module.operation.attributes
    main = ir.SymbolTable(module.operation)["main"]
    facts = {
        "tensord_name": attributes["sym_name"].value,
        "tensord_ending": str(ending_of(module).value),
        "tensord_parameter_memories": _memory_digits(main, "arg_attrs"),
        "tensord_result_memories": _memory_digits(main, "res_attrs"),
    }
    return facts if _EFFECT_MARK in attributes else facts | {"tensord_is_pure": "yes"}


def register() -> None:
    compile_elsewhere = compiler.backend_compile_and_load

    def compile_and_load(
        backend: Any, module: Any, executable_devices: Any, options: Any, *rest: Any, **named: Any
    ) -> Any:
        if backend.platform != PLATFORM:
            return compile_elsewhere(backend, module, executable_devices, options, *rest, **named)

        def compile_here(program: Any) -> Any:
            others = [option for option in options.env_option_overrides if not option[0].startswith("tensord_")]
            options.env_option_overrides = [*others, *_describe(program).items()]
            return compile_elsewhere(backend, program, executable_devices, options, *rest, **named)

        report_inspections(module, options, compile_here)
        return compile_here(module)

    setattr(compiler, "backend_compile_and_load", compile_and_load)  # noqa: B010
