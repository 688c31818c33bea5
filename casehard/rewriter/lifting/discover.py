"""Finds the functions that no direct call reaches: through pointers, and by sweeping the gaps."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import partial

from casehard.isa.instruction import Flow
from casehard.model.ranges import Range, merged
from casehard.rewriter.lifting import observed
from casehard.rewriter.lifting.computed_pointers import Recipe, addresses_in, recipes_of, targets_of
from casehard.rewriter.lifting.copied_code import sources_of_copies
from casehard.rewriter.lifting.explore import Explorer
from casehard.rewriter.lifting.stored_words import StoredWords
from casehard.rewriter.lifting.walk import Body, Problem, Step, Tag
from casehard.rewriter.program import CALLS, EXITS, Role

_SMALL_NUMBERS = 1 << 20  # flash that starts below this shares its addresses with ordinary integers
_LONGEST_PADDING = 64
_LARGE_DATA = 2048  # more than lies between two functions, unless it is a table or a file


class Discovery:
    """Guesses at functions, and keeps the guesses that decode, balance their stack and overlap nothing."""

    def __init__(self, explorer: Explorer, vector_table: Range) -> None:
        self._explorer, self._image, self._table = explorer, explorer.known.image, vector_table
        self._dialect, self._bit = explorer.known.dialect, explorer.known.dialect.code_bit
        self._ambiguous = vector_table.start < _SMALL_NUMBERS
        self._sources = sources_of_copies(self._image)
        self._words = StoredWords(self._image, vector_table)
        self._rejected: dict[int, list[Problem]] = {}
        self._calling_known: set[int] = set()  # rejected, although they call a known function, as data does not
        self._built: dict[int, tuple[Body, set[int]]] = {}
        self.roots = set(explorer.bodies)  # what the vectors lead to
        self.guessed: set[int] = set()
        self.mentioned: set[int] = set()
        self.unaligned: set[int] = set()
        self.used_by_code: set[int] = set()
        self._seen: set[int] = set()  # what the boot test saw being entered through a pointer
        self._computed: set[int] = set()  # what a pointer that is worked out may lead to
        self._recipes: dict[int, tuple[Body, set[Recipe]]] = {}
        self._vectors = {(self._image.number(at) or 0) & ~1 for at in range(vector_table.start, vector_table.end, 4)}

    def run(self) -> None:
        """Tries each source of guesses, the surest first, and starts over whenever one finds a function."""
        explorer = self._explorer
        explorer.settle()
        self._try(address for address in sorted(self._image.function_names) if self._is_free(address))
        while True:
            count = len(explorer.bodies)
            self._collect_constants()
            pointers = self._pointers()
            self._try(address for address in pointers if self._is_free(address) and self._has_prologue(address))
            if len(explorer.bodies) == count:
                self._try_observed(observed.entered(explorer, self._vectors))
            if len(explorer.bodies) == count:
                self._sweep()
            if len(explorer.bodies) == count:
                extent = self._code_extent()
                aligned = (address for address in pointers if address + self._bit in self.mentioned)
                # Without a bit that marks code, every string's address would be worth a try.
                self._try(at for at in aligned if self._is_free(at) and (self._bit or at in extent))
                self._try(self._second_entries(set(pointers)))
                self._try(self._turned_down_early(pointers))
            if len(explorer.bodies) == count:
                self._follow_computed_pointers()
            if len(explorer.bodies) == count:
                explorer.settle()
                if len(explorer.bodies) == count:
                    return

    def is_pointed_to(self, address: int) -> bool:
        pointers = (address + self._bit,) if self._ambiguous else (address + self._bit, address)
        is_stored = any(pointer in self.mentioned or pointer in self.unaligned for pointer in pointers)
        return is_stored or address in self._seen or address in self._computed

    def may_be_worked_out(self, address: int) -> bool:
        """Returns whether a pointer to it may exist that no aligned word or whole constant shows as it is."""
        lacks_bit = bool(self._bit) and not self._ambiguous and (address in self.mentioned or address in self.unaligned)
        return lacks_bit or address in self._computed or address + self._bit in self.unaligned

    def is_array(self, address: int) -> bool:
        """Returns whether code forms this address without the Thumb bit, as for machine code in data."""
        return bool(self._bit) and address in self.used_by_code and address not in (self._table.end, *self._vectors)

    def data_pointers(self) -> set[int]:
        """Returns the constants that are taken for addresses of data, if they are even."""
        if not self._bit:
            return set()
        return self.used_by_code if self._ambiguous else self.mentioned

    def unexplained(self) -> dict[int, Problem]:
        """Returns the code that a pointer plainly leads to, but that could not be lifted."""
        extent, neighbourhood = self._code_extent(), self._neighbourhood()
        return {
            address: problems[0]
            for address, problems in sorted(self._rejected.items())
            if problems and self._is_free(address) and address + self._bit in self.mentioned
            if not (self._bit and address in self.mentioned)
            if address in self._calling_known or any(address in span for span in neighbourhood)
            if (self._has_prologue(address) and address < extent.end + _LONGEST_PADDING)
            or (self._has_prologue(address) and self._image.initial_address(address) != address)
            or (address in extent and self.follows_code(address) and not self._ambiguous and not problems[0].unbalanced)
        }

    def is_plainly_code(self, body: Body) -> bool:
        """Returns whether it has a symbol, or saves its return address and then calls or returns."""
        if body.walk.entry in self._image.function_names:
            return True
        steps = body.steps.values()
        framed = any(self._dialect.saves_link(step.instruction) for step in steps)
        return framed and any(step.role in (Role.CALL, *EXITS) for step in steps)

    def _collect_constants(self) -> None:
        self.mentioned, self.unaligned = self._words.outside(self._explorer.code)
        for entry, body in self._explorer.bodies.items():
            if entry not in self._built or self._built[entry][0] is not body:
                self._built[entry] = body, self._dialect.addresses_built(body.steps)
                self._built[entry][1].update(target + self._bit for target in body.known_targets())
            self.used_by_code |= self._built[entry][1]
        self.mentioned |= self.used_by_code | observed.stored_pointers(self._explorer)

    def _pointers(self) -> list[int]:
        """Returns the addresses in the image that some constant would call."""
        lowest, highest = self._image.loaded[0].start, self._image.loaded[-1].end
        inside = {number for number in self.mentioned if lowest <= number < highest} | self.unaligned
        return sorted(number - self._bit for number in inside if number & 1 == self._bit)

    def _is_free(self, address: int) -> bool:
        """Returns whether the address is in the image, and not yet known as code or as data."""
        taken = address in self._explorer.code or self._is_data_in_code(address) or address in self._table
        taken = taken or (bool(self._sources) and any(address in span for span in self._sources))
        return not taken and len(self._image.read(address, 2)) == 2

    def _is_data_in_code(self, address: int) -> bool:
        return address in self._explorer.known.literals or address in self._explorer.known.data_in_code

    def _has_prologue(self, address: int) -> bool:
        return self._dialect.has_prologue(self._image, address)

    def _jumps_into_code(self, address: int) -> bool:
        """Returns whether a jump into another function's frame lies here.

        Compilers leave one behind a call when they do not know that it never returns.
        """
        first = self._dialect.decode_at(self._image, address)
        if first is None or first.flow is not Flow.JUMP:
            return False
        return self._explorer.starts.get(address + (first.imm or 0), 0) != 0

    def follows_code(self, address: int) -> bool:
        """Returns whether at most a little padding lies between known code and the address."""
        before, padding = address - 2, self._dialect.padding
        while address - before < 16 and self._is_free(before) and self._image.number(before, 2) in padding:
            before -= 2
        return before in self._explorer.code or self._is_data_in_code(before)

    def _code_extent(self) -> Range:
        """Returns the range from the first instruction to the last that is beyond doubt."""
        bodies = self._explorer.bodies
        sure = [body for entry, body in bodies.items() if entry not in self.guessed or self.is_plainly_code(body)]
        sure = [body for body in sure if self._image.read(body.walk.entry, 2)]
        sure = [body for body in sure if self._image.initial_address(body.walk.entry) == body.walk.entry] or sure
        last = max(sure, key=lambda body: body.walk.entry)
        start = min(body.walk.entry for body in sure)
        start = self._table.end if self._table.end <= start else start
        return Range(start, max((address + size for address, size, _ in last.instructions()), default=last.walk.entry))

    def _neighbourhood(self) -> list[Range]:
        """Returns the runs of code that calls connect with the vectors, with a margin, and code in RAM."""
        bodies, image = self._explorer.bodies, self._image
        runs = merged((Range(address, address + 2) for address in self._explorer.code), _LARGE_DATA)
        connected = self.roots | {entry for entry, body in bodies.items() if not self.roots.isdisjoint(body.callees())}
        connected = connected.union(*(bodies[entry].callees() for entry in connected))
        near = (run for run in runs if any(entry in run for entry in connected))
        copies = (span for span in image.loaded if image.initial_address(span.start) != span.start)
        return [*(Range(max(0, run.start - _LARGE_DATA), run.end + _LARGE_DATA) for run in near), *copies]

    def _fits(self, body: Body) -> bool:
        """Returns whether the body's code and literals agree with all that is known of those bytes."""
        explorer = self._explorer
        for address, size, frame in body.instructions():
            if self._is_data_in_code(address) or address in self._table:
                return False
            has_other_depth = explorer.starts.get(address, frame) != frame
            if has_other_depth and not body.walk.is_fragment and not self.is_plainly_code(body):
                return False  # dead code behind a call that never returns, which runs on into its function
            if address not in explorer.starts and (address in explorer.code or address + size - 2 in explorer.code):
                return False
        return not any(step.literal and step.literal.start & ~1 in explorer.code for step in body.steps.values())

    def _plausible(self, entry: int, fresh: dict[int, Body]) -> bool:
        """Returns whether to keep a guess. `fresh` holds it, and the new functions that it calls."""
        body = fresh[entry]
        broken = [other for other in fresh.values() if other.problems and (other is body or not other.walk.is_fragment)]
        self._rejected[entry] = [problem for other in broken for problem in other.problems]
        if broken and not body.callees().isdisjoint(self._explorer.bodies):
            self._calling_known.add(entry)
        if not broken and entry in self._seen:
            return True  # even where its bytes serve as something else too
        if broken or not all(map(self._fits, fresh.values())):
            return False
        if self.is_plainly_code(body):
            return True
        leaves = any(step.role in (*EXITS, Role.CALL, Role.LONG_JUMP) for step in body.steps.values())
        if leaves and entry in self._computed and self.follows_code(entry):
            return True  # the helpers of start-up code follow no convention
        has_thumb_pointer = self._bit and entry + 1 in self.mentioned and entry not in self.data_pointers()
        if leaves and has_thumb_pointer and self.follows_code(entry):
            return True
        is_placed = leaves or self.follows_code(entry) or not self._is_free(entry)
        # A task never returns, and may lie behind dead code.
        is_placed = is_placed or (entry + self._bit in self.used_by_code and entry in self._code_extent())
        return is_placed and not self._dialect.uses_garbage(body)

    def _try(self, addresses: Iterable[int]) -> None:
        for address in addresses:
            if address not in self._rejected and address not in self._explorer.bodies:
                fresh = self._explorer.attempt(address, partial(self._plausible, address))
                if address in self._explorer.bodies:
                    self.guessed.update(fresh)
                    del self._rejected[address]

    def _try_again(self, addresses: set[int]) -> None:
        """Tries addresses that may have been rejected, as there is a new reason to take them for functions."""
        for address in sorted(addresses):
            self._rejected.pop(address, None)
        self._try(address for address in sorted(addresses) if self._image.read(address, 2))

    def _try_observed(self, seen: set[int]) -> None:
        fresh = seen - self._seen
        self._seen |= fresh
        self._try_again(fresh)

    def _may_be_entry(self, address: int) -> bool:
        return address in self._explorer.bodies or (
            self._is_free(address) and (self.follows_code(address) or self._has_prologue(address))
        )

    def _follow_computed_pointers(self) -> None:
        """Tries the targets of calls whose pointer is worked out from a table.

        A call's own function usually names its table. Where it does not, any address in the image may be that.
        """
        explorer, found = self._explorer, set[int]()
        for entry, body in explorer.bodies.items():
            if entry not in self._recipes or self._recipes[entry][0] is not body:
                self._recipes[entry] = body, recipes_of(body)
            starts = addresses_in(self._image, body) if self._recipes[entry][1] else set()
            for recipe in self._recipes[entry][1]:
                near = targets_of(self._image, recipe, starts, explorer.code, self._may_be_entry)
                # Machine code in an array lies among data, so nothing but the call shows what it is.
                near.update(at for at in self._built[entry][1] if recipe.sets_bit and at % 2 == 0 and self._is_free(at))
                found |= near
                if near.isdisjoint(explorer.bodies):
                    found |= targets_of(self._image, recipe, self._named(), explorer.code, self._may_be_entry)
        fresh = found - self._computed
        self._computed |= fresh
        self._try_again(fresh)

    def _named(self) -> list[int]:
        """Returns the constants that may be addresses in the image, or of its variables."""
        image, numbers = self._image, self.used_by_code if self._ambiguous else self.mentioned
        spans = [*image.loaded, *(segment.running for segment in image.segments)]
        regions = {top for span in spans for top in range(span.start >> 24, (span.end >> 24) + 1)}
        inside = (at for at in numbers if at >> 24 in regions)  # a quick test, as constants may be millions
        return [at for at in inside if at not in self._table and image.read(image.initial_address(at), 2)]

    def _turned_down_early(self, pointers: list[int]) -> Iterator[int]:
        """Yields the sound guesses that may have lacked only a neighbour, or code that names them."""
        for address in pointers:
            if self._rejected.get(address) == [] and self._is_free(address) and self._has_prologue(address):
                del self._rejected[address]
                yield address

    def _sweep(self) -> None:
        """Tries the gaps between known functions, at each prologue and right behind code."""
        extent = self._code_extent()
        for span in self._image.loaded:
            is_copy = self._image.initial_address(span.start) != span.start
            if not span.overlaps(extent) and not is_copy:
                continue
            start = span.start if is_copy else max(span.start, extent.start)
            for address in range(start + 1 & ~1, span.end, 2) if is_copy else self._near_code(start, span.end):
                if not self._is_free(address) or self._image.number(address, 2) in self._dialect.padding:
                    continue
                at_edge = self.follows_code(address) or address == extent.start
                if address >= extent.end and not at_edge and not is_copy:
                    break
                is_data = address in self.data_pointers()
                if self._has_prologue(address) or (at_edge and not is_data and not self._jumps_into_code(address)):
                    self._try((address,))

    def _near_code(self, start: int, end: int) -> Iterator[int]:
        """Yields the halfwords in between, but skips large blocks of data, where some always look like code."""
        entries, last = sorted(self._explorer.bodies), start
        address = start + 1 & ~1
        while address < end:
            yield address
            last = address if address in self._explorer.code else last
            address += 2
            if address - last > _LARGE_DATA:
                following = bisect_left(entries, address)
                last = address = max(address, entries[following] - _LARGE_DATA if following < len(entries) else end)

    def _second_entries(self, pointers: set[int]) -> list[int]:
        """Returns the pointers into a known function, at a place where another function could begin."""
        found = set()
        for body in self._explorer.bodies.values():
            steps = body.steps
            inside = [
                key for key in steps if key.address in pointers and key.tag is Tag.CODE and key != body.walk.start
            ]
            if not inside:
                continue
            entered = {step.next for step in steps.values()}
            entered.update(target for step in steps.values() if not _is_plain_jump(step) for target in step.targets)
            labels, padding = self._dialect.own_labels(body), self._dialect.padding
            after_calls = {step.next for step in steps.values() if step.role in CALLS}
            after_calls |= {
                steps[key].next for key in after_calls if key and self._image.number(key.address, 2) in padding
            }
            for key in (key for key in inside if key not in labels):
                if key in after_calls and (not self._ambiguous or self._has_prologue(key.address)):
                    found.add(key.address)  # the call may not return after all
                likely = not self._ambiguous or key not in entered or self._has_prologue(key.address)
                if likely and body.walk.frames.balanced(body.walk.states[key]):
                    found.add(key.address)
        return sorted(found)


def _is_plain_jump(step: Step) -> bool:
    return step.role is Role.JUMP and step.instruction is not None and step.instruction.flow is Flow.JUMP
