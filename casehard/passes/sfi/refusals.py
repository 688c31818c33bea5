"""What keeps an object from being confined."""

from __future__ import annotations

from collections.abc import Iterator

from casehard.image import aarch64_relocations as kinds
from casehard.image import eh_frame
from casehard.image.elf import SHN_ABS, SHT_NOTE
from casehard.image.objects import Place
from casehard.isa.a64.operation import SP
from casehard.isa.instruction import Flow
from casehard.model.errors import RefusalError
from casehard.model.interface import Interface
from casehard.passes.sfi.instructions import AUTHENTICATED_RETURNS, GLOBAL_OFFSET_TABLE
from casehard.rewriter.a64 import kernel_tables
from casehard.rewriter.a64.liveness import Liveness
from casehard.rewriter.a64.program import Node, Program
from casehard.runtime.sfi import facts
from casehard.runtime.sfi.sections import holds_data, own_sections

_RETURN_TWICE = ("setjmp", "sigsetjmp", "longjmp", "siglongjmp", "longjmp_chk", "vfork", "getcontext", "swapcontext")
_TO_HOST = "ask its maker for an object that leaves this to the host, as an import"
_NO_MODULES = "ask its maker for a plain object; Linux cannot enforce confinement"
_READ_BY_LINUX = (".modinfo", ".gnu.linkonce.this_module", "__versions", "__param", "__ksymtab", "__kcrctab", "__trace")
_TEMPORARIES = 0x1FF << 9


def of_sections(program: Program) -> Iterator[RefusalError]:
    """Refusals for sections with a special meaning, and for pointers into code that is no function."""
    for index, section in enumerate(program.file.sections):
        is_known = section.holds_code or holds_data(section) or section.name == eh_frame.SECTION
        if section.is_loaded and section.size and not (is_known or section.type == SHT_NOTE):
            reason = "the host gives this section a meaning that casehard cannot confine"
            remedy = "for plain data, rename the section to .data.NAME with objcopy; "
            remedy += "otherwise ask for an object without it"
            if section.name in kernel_tables.SECTIONS:
                reason, remedy = "a kernel patches or redirects the code that this section lists", _NO_MODULES
            elif section.name.startswith(_READ_BY_LINUX):
                reason, remedy = "Linux's loader reads this section", _NO_MODULES
            elif section.name.startswith((".init_array", ".fini_array", ".ctors", ".dtors")):
                reason = "the host would run these constructors unconfined"
                remedy = "remove the section with objcopy, and have the host call them as entries"
            yield program.refusal(Place(index, 0), reason, remedy)
    for place in dict.fromkeys(program.loose_pointers):
        reason = "its address is taken, but it is neither a function nor a case"
        remedy = "ask for an object with its data in .rodata, as confined code cannot read the code's own memory"
        yield program.refusal(place, reason, remedy)


def used_imports(program: Program, nodes: list[Node]) -> dict[str, tuple[Place, bool]]:
    """For each import, the place of its first use, and whether its address is taken."""
    file, found = program.file, dict[str, tuple[Place, bool]]()
    data = [node for node in program.nodes.values() if node.is_data]
    uses = [(node.place, entry) for node in (*nodes, *data) for entry in node.relocations]
    uses += [(Place(i, entry.offset), entry) for i in own_sections(file) for entry in file.sections[i].relocations]
    for place, entry in sorted(uses):
        symbol = file.symbols[entry.symbol]
        is_outside = not symbol.section or (symbol.section == SHN_ABS and entry.type in kinds.BRANCHES)
        if is_outside and symbol.name != GLOBAL_OFFSET_TABLE and (entry.symbol or entry.type in kinds.BRANCHES):
            first, is_taken = found.get(symbol.name, (place, False))
            found[symbol.name] = first, is_taken or entry.type not in kinds.BRANCHES
    return found


def of_imports(
    program: Program, imports: dict[str, tuple[Place, bool]], interface: Interface
) -> Iterator[RefusalError]:
    """Refusals for imports that cannot be wrapped, or that the policy does not list."""
    for name, (place, is_taken) in imports.items():
        if name.lstrip("_") in _RETURN_TWICE or name.lstrip("_").startswith("casehard_sfi") or not name:
            reason = f"{name or 'an absolute address'} cannot be wrapped"
            yield program.refusal(place, reason, "ask its maker for an object without it")
        elif interface.import_named(name) is None:
            remedy = f"add `{name} = {{ arguments = [...] }}` under [sfi.imports], with each pointer that it takes"
            if is_taken:
                remedy += "; a variable of the host must be passed as an argument instead"
            yield program.refusal(place, f"the policy does not list the import {name}", remedy)


def of_instructions(program: Program, nodes: list[Node]) -> Iterator[RefusalError]:
    """Refusals for instructions that an extension may not run."""
    for node in sorted(nodes, key=lambda node: node.place):
        operation, access = node.operation, node.operation.access
        if operation.unfit and operation.word not in AUTHENTICATED_RETURNS:
            yield program.refusal(node.place, f"it is {operation.unfit}, which an extension may not run", _TO_HOST)
        elif access and access.base == SP and access.writes_back and not facts.steps_sp(operation):
            remedy = "ask its maker for an object that keeps sp a multiple of 16"
            yield program.refusal(node.place, "it leaves sp unaligned", remedy)
        elif node.imported and (operation.flow is Flow.BRANCH or node.relocations[0].addend):
            remedy = "ask its maker for an object that calls it with b or bl"
            yield program.refusal(node.place, f"it is no plain call of {node.imported}", remedy)


def of_guessed_functions(program: Program, liveness: Liveness) -> Iterator[RefusalError]:
    """Refusals for functions without a symbol that read temporaries, and so may be mere labels."""
    for function in program.functions:
        is_guessed = function.is_address_taken and not function.is_declared
        if is_guessed and function.call_entry and liveness.before(function.call_entry) & _TEMPORARIES:
            reason = "its address is taken, and without symbols it may be a label as well as a function"
            yield program.refusal(function.start, reason, "ask for an object with its local symbols")
