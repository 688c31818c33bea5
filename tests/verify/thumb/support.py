"""Finds instructions in a hardened Thumb image, and verifies a copy in which some are changed."""

import json
import random

from casehard.image.files import load
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.encode import encode
from casehard.isa.thumb.registers import LR, SP
from tests.isa.thumb.binutils import listing
from tests.support import casehard_command, manifest_of, patched, routine_address

SHORT_NOP = encode("nop").code


class Subject:
    def __init__(self, path, folder):
        self.path, self.folder, self.image, self.manifest = path, folder, load(path), manifest_of(path)
        in_functions = (row for row in listing("-d", path) if any(row[0] in span for span in self.manifest.functions))
        self.code = {address: decode(code) for address, code, mnemonic, _ in in_functions if mnemonic[0] != "."}

    def some(self, wanted, count=8):
        found = [address for address, instruction in self.code.items() if wanted(instruction)]
        assert found
        return random.Random(4).sample(found, min(count, len(found)))

    def shadow_stores(self, count):
        def follows_shadow_address(address):
            earlier = self.code.get(address - 4)
            return earlier is not None and (earlier.n, earlier.d) == (SP, self.code[address].n)

        stores = self.some(lambda store: store.name == "str" and store.access.registers == (LR,), count=1000)
        found = list(filter(follows_shadow_address, stores))
        assert len(found) >= count
        return found[:count]

    def findings(self, writes=(), manifest=None):
        mutant = patched(self.path, self.folder / "mutant.elf", writes, manifest and manifest.to_bytes())
        done = casehard_command("verify", mutant, "--format", "json")
        assert done.exit_code == 1
        return {(finding["rule"], finding["address"]) for finding in json.loads(done.stdout)["findings"]}

    def boot_rows(self):
        address = routine_address(self.path, "boot_table")
        while self.image.number(address):
            yield address, self.image.number(address), self.image.number(address + 4)
            address += 8


def calls_to(subject, *names, count=2):
    targets = {routine.address for routine in subject.manifest.routines if routine.name in names}
    sites = [at for at, call in subject.code.items() if call.name in ("b", "bl") and at + call.imm in targets]
    assert sites
    return random.Random(4).sample(sites, min(count, len(sites)))


def nearest(subject, address, wanted, step=2):
    return next(
        at for at in range(address, address + 200 * step, step) if at in subject.code and wanted(subject.code[at])
    )


def rules_of(findings):
    return {rule for rule, _ in findings}
