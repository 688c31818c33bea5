import struct
import subprocess
from dataclasses import replace

import casehard
from casehard.image.object_reader import read_object
from casehard.image.object_writer import write_object
from casehard.model.options import Options
from casehard.survey.subject import Subject


def assemble(folder, body, name="snippet"):
    """Assembles an object, in which the body follows the label of a global function."""
    source, output = folder / f"{name}.s", folder / f"{name}.o"
    source.write_text(
        ".arch armv8.5-a+memtag+sve\n.global f\n.type f, %function\nf:\n" + body.replace(";", "\n") + "\n"
    )
    subprocess.run(["aarch64-linux-gnu-as", source, "-o", output], check=True)
    return output


def confine(source, policy="sfi"):
    casehard.harden(source, output := source.with_name("confined.o"), policy=policy)
    return output


class Mutable:
    def __init__(self, path):
        self._data = path.read_bytes()
        self.file = read_object(self._data)
        self.text = self.file.index_of(".text")
        code = self.file.sections[self.text].data
        self.words = struct.unpack(f"<{len(code) // 4}I", code)

    def changed(self, change):
        change(file := read_object(self._data))
        return write_object(file)

    def with_words(self, words):
        """Writes a copy of an object in which the words with these numbers are replaced."""
        code = struct.pack(f"<{len(self.words)}I", *(words.get(at, old) for at, old in enumerate(self.words)))
        return self.changed(lambda file: edit_section(file, ".text", data=code))


def edit_section(file, section, **changes):
    index = file.index_of(section)
    file.sections[index] = replace(file.sections[index], **changes)


def broken_rules(data):
    return {finding.rule for finding in Subject(data, "mutant.o", Options()).derivation.findings}
