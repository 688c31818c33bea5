"""The pass `sfi`, from an object to its confined form."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from casehard.image import eh_frame
from casehard.image.elf import SHF_ALLOC, SHF_EXECINSTR, SHT_PROGBITS, STB_GLOBAL, STB_LOCAL, STT_FUNC, STT_OBJECT
from casehard.image.objects import ObjectFile, ObjectSection, ObjectSymbol, Place
from casehard.model import manifest as image_manifest
from casehard.model.errors import InputError, RefusalError
from casehard.model.interface import Crossing, Interface
from casehard.passes.sfi import data, refusals, wrappers
from casehard.passes.sfi.guarding import Context, Guarded, guard_region
from casehard.passes.sfi.instructions import THROUGH_POINTER, import_label
from casehard.passes.sfi.layout import Layout
from casehard.passes.sfi.returns import plan_returns
from casehard.rewriter.a64.assembly import Item, Label
from casehard.rewriter.a64.lift import lift
from casehard.rewriter.a64.liveness import Liveness
from casehard.rewriter.a64.program import Function, components, reachable
from casehard.rewriter.a64.relink import Before, Relinker
from casehard.runtime.sfi import conventions
from casehard.runtime.sfi.manifest import VERSION, EntryOffsets, ObjectManifest
from casehard.runtime.sfi.sections import INERT_NAMES, TEXT, holds_data


@dataclass(frozen=True)
class Confined:
    file: ObjectFile
    counts: dict[str, int]
    notes: list[str]


def _entries(file: ObjectFile, interface: Interface) -> dict[str, ObjectSymbol]:
    """A pattern matches only global functions."""
    exact, found = {crossing.name for crossing in interface.entries}, dict[str, ObjectSymbol]()
    for symbol in sorted(file.symbols, key=lambda symbol: symbol.binding != STB_LOCAL):
        is_code = symbol.section < len(file.sections) and file.sections[symbol.section].holds_code
        is_offered = symbol.binding != STB_LOCAL and (interface.entry_named(symbol.name) or not interface.entries)
        if is_code and symbol.type != STT_OBJECT and (is_offered or (symbol.name in exact and symbol.type == STT_FUNC)):
            found[symbol.name] = symbol
    for name in sorted(exact):
        if not any(fnmatchcase(other, name) for other in found):
            raise InputError(f"sfi.entries.{name}: the object defines no such function")
    if not found:
        raise InputError("the object has no global function; name its entries under [sfi.entries]")
    return dict(sorted(found.items()))


class Confinement:
    """Confines one object. `obstacles` yields all that is in the way; call `rewrite` only if that is nothing."""

    def __init__(self, file: ObjectFile, interface: Interface) -> None:
        self._interface, self._symbols = interface, _entries(file, interface)
        self.program = program = lift(data.with_own_variables(file), set(self._symbols))
        self._entries = {name: self._function_at(name) for name in self._symbols}
        self._taken = [function for function in program.functions if function.is_address_taken]
        self._call_entries = [
            function.call_entry for function in (*self._entries.values(), *self._taken) if function.call_entry
        ]
        self._nodes = sorted(reachable(self._call_entries, through_calls=True), key=lambda node: node.place)
        self._imports = refusals.used_imports(program, self._nodes)

    def _function_at(self, name: str) -> Function:
        place = Place(self._symbols[name].section, self._symbols[name].value)
        node = self.program.nodes.get(place)
        if node is None or node.function.call_entry is None or node.function.start != place:
            raise self.program.refusal(
                place, f"{name} does not start with an instruction", "do not list it as an entry"
            )
        return node.function

    def obstacles(self) -> Iterator[RefusalError]:
        yield from refusals.of_sections(self.program)
        yield from refusals.of_imports(self.program, self._imports, self._interface)
        yield from refusals.of_instructions(self.program, self._nodes)

    def _guard(self, relinker: Relinker) -> Guarded:
        liveness, guarded = Liveness(self._nodes, set(self._call_entries)), Guarded()
        for refusal in refusals.of_guessed_functions(self.program, liveness):
            raise refusal
        context = Context(
            self.program, relinker, liveness, plan_returns(self.program, self._nodes), self._interface.tag
        )
        for region in components(self._nodes, stop_at_jump_entries=True):
            guard_region(context, region, guarded)
        return guarded

    def _code(self, relinker: Relinker, guarded: Guarded, pointed_to: list[Hashable], tables: int) -> Iterator[Item]:
        program, layout = self.program, Layout(self.program, relinker, guarded)
        for function in program.functions:
            yield from layout.items_of(function)
            if (end := function.nodes[-1].place.plus(4)) not in program.nodes:
                yield Label(Before(end))
        yield from wrappers.slot_items(pointed_to, self._interface.tag)
        yield from wrappers.import_items(list(self._imports), self._interface.tag)
        yield from wrappers.entry_items(list(self._entries), tables)

    def _manifest(self, relinker: Relinker) -> ObjectManifest:
        interface, entries = self._interface, []
        for name, function in self._entries.items():
            code, wrapper = relinker.places[function.call_entry], relinker.places[wrappers.wrapper_label(name)]
            slot = relinker.places.get(wrappers.slot_label(function.call_entry))
            entries.append(EntryOffsets(code.offset, wrapper.offset, slot.offset if slot else None))
        resolved = replace(
            interface,
            entries=tuple(interface.entry_named(name) or Crossing(name=name) for name in self._entries),
            imports=tuple(filter(None, map(interface.import_named, self._imports))),
        )
        return ObjectManifest(VERSION, resolved, tuple(entries), relinker.places[wrappers.SLOTS].offset)

    def _name_the_border(self, relinker: Relinker, text: int, tables: int) -> None:
        """An entry's name passes to its wrapper, and no other function keeps a global one."""
        file, used = relinker.file, {*self._imports, conventions.ENTER, conventions.CALL_HOST}
        for index, symbol in enumerate(file.symbols):
            if symbol.section == text and symbol.name in self._entries and symbol.binding != STB_LOCAL:
                file.symbols[index] = symbol._replace(name=f"{symbol.name}.confined", binding=STB_LOCAL, other=0)
            elif symbol.section == text or (symbol.section >= len(file.sections) and symbol.binding != STB_LOCAL):
                file.symbols[index] = symbol._replace(binding=STB_LOCAL, other=0)
            elif index and not symbol.section and symbol.name not in used:
                file.symbols[index] = symbol._replace(section=len(file.sections) + 1)  # the writer leaves it out
            elif index and not symbol.section:  # its pointer is never null, so a weak import must be there too
                file.symbols[index] = symbol._replace(binding=STB_GLOBAL)
        for name, old in self._symbols.items():
            place = relinker.places[wrappers.wrapper_label(name)]
            shown = f"{name}.wrapper" if old.binding == STB_LOCAL else name
            file.add_symbol(ObjectSymbol(shown, *place, 12, STT_FUNC, old.binding, old.other))
        relinker.add_symbol("$x", THROUGH_POINTER)
        relinker.add_symbol("__casehard_call_through_pointer", THROUGH_POINTER, kind=STT_FUNC)
        for name in self._imports:
            relinker.add_symbol(f"{name}.import", import_label(name), kind=STT_FUNC)
        name = f"{conventions.SYMBOL_PREFIX}{self._interface.name}"
        file.add_symbol(ObjectSymbol(name, tables, 0, file.sections[tables].size, STT_OBJECT, STB_GLOBAL))

    def rewrite(self) -> Confined:
        relinker = Relinker(self.program)
        taken: dict[Place | str, Hashable] = {function.start: function.call_entry for function in self._taken}
        taken |= {name: import_label(name) for name, (_, is_taken) in self._imports.items() if is_taken}
        relinker.stand_ins |= {old: wrappers.slot_label(code) for old, code in taken.items()}
        guarded, file = self._guard(relinker), relinker.file
        alignment = max(section.alignment for section in file.sections if section.holds_code)
        file.sections[:] = map(_kept, file.sections)
        code = ObjectSection(TEXT, SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, alignment=max(alignment, 4))
        text = file.add_section(code)
        tables = file.add_section(ObjectSection(conventions.TABLE_SECTION, SHT_PROGBITS, SHF_ALLOC, alignment=8))
        relinker.place_code(text, list(self._code(relinker, guarded, list(taken.values()), tables)))
        relinker.finish()
        manifest = self._manifest(relinker)
        wrappers.write_table(relinker, manifest, text, tables)
        stored = manifest.to_bytes()
        file.add_section(ObjectSection(image_manifest.SECTION, SHT_PROGBITS, 0, len(stored), stored))
        self._name_the_border(relinker, text, tables)
        accesses = sum(node.operation.access is not None for node in self._nodes)
        counts = {"entries": len(self._entries), "imports": len(self._imports), "accesses": accesses}
        notes = ["the policy lists no entries, so each global function is one, and no argument is granted"]
        return Confined(file, counts, [] if self._interface.entries else notes)


def _kept(section: ObjectSection) -> ObjectSection:
    """Code moves to one section. A note may declare landing pads, which the added branches lack."""
    if holds_data(section):
        return data.in_granules(section)
    if section.name == eh_frame.SECTION:
        return replace(section, type=SHT_PROGBITS, flags=SHF_ALLOC)
    if section.name in INERT_NAMES and not (section.is_loaded or section.relocations):
        return replace(section, type=SHT_PROGBITS, flags=0)
    return ObjectSection()
