"""A Cortex-M's flash and RAM, from what its MPU settings or its checks open."""

from __future__ import annotations

from dataclasses import replace

from casehard.image.image import Image
from casehard.isa.thumb import system
from casehard.model.manifest import Manifest
from casehard.model.memory import MemoryMap
from casehard.model.options import CHECKS
from casehard.model.ranges import common
from casehard.runtime.listing import Role, role_of
from casehard.verify.context import Context
from casehard.verify.own_map import from_bytes
from casehard.verify.thumb.boot import check_boot
from casehard.verify.thumb.windows import opened


def own_map(image: Image, manifest: Manifest) -> MemoryMap:
    context = Context(image, manifest)
    routines = {role_of(routine.name): routine for routine in manifest.routines}
    if manifest.isolation == CHECKS:  # the verifier compares these parameters with the routine's bytes
        context.facts.writable = opened(routines.get(Role.STORE_CHECK))
    else:
        check_boot(context, routines.get(Role.BOOT))
    memory = from_bytes(image, manifest.memory, context.facts.writable, [system.PRIVATE_BUS])
    return replace(memory, devices=tuple(common(memory.devices, system.OUTER_DEVICES)))
