"""All that a plug-in pass sees of casehard. A pass is a function that takes a `Firmware`."""

from casehard.passes.plugins.firmware import Firmware, Function

__all__ = ["Firmware", "Function"]
