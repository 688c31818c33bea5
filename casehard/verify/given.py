"""What the verifier is given about one image. None of it changes while the checks run."""

from __future__ import annotations

from casehard.image.image import Image
from casehard.model.manifest import Manifest
from casehard.model.options import Options
from casehard.model.ranges import Range


class Given:
    """An image, the hints of its manifest, and the code that the user has chosen to trust.

    The manifest only says where a function lies. Only `options` can make it privileged, or leave it out.
    """

    def __init__(self, image: Image, manifest: Manifest, options: Options) -> None:
        self.image, self.manifest, self.exempt = image, manifest, options.exempt
        self.part, trusted = options.facts, options.privileged
        # The stores of privileged functions need no proof.
        self.privileged = {name: span for name, span in manifest.privileged.items() if trusted.covers(name)}
        self.privileged_entries = {span.start for name, span in self.privileged.items() if trusted.is_entry(name)}
        self.left_out = {name: spans for name, spans in manifest.unhardened.items() if self.exempt.leaves_out(name)}
        self.left_out |= {str(span): [span] for span in self.exempt.unhardened if isinstance(span, Range)}

    def is_privileged(self, address: int) -> bool:
        return any(address in span for span in self.privileged.values())

    def left_out_as(self, address: int) -> list[str]:
        """Returns the names under which the policy leaves this address unhardened."""
        return [name for name, spans in self.left_out.items() if any(address in span for span in spans)]

    def hinted_address(self, name: str) -> int | None:
        """Returns where a table or an alias lies. The routine that uses it is checked against the same address."""
        return next((routine.address for routine in self.manifest.routines if routine.name == name), None)

    def labelled_ranges(self) -> list[Range]:
        """Returns where a label, or the entry behind it, would pass a check."""
        checks = (
            routine.parameters for routine in self.manifest.routines if {"base", "size"} <= routine.parameters.keys()
        )
        return [Range(max(0, check["base"] - 8), check["base"] + check["size"] + 8) for check in checks]
