import json
import subprocess
from dataclasses import replace

import pytest
from click.testing import CliRunner

from casehard.cli import main
from casehard.image.elf_writer import write_elf
from casehard.image.files import load
from casehard.model import manifest
from corpus.boards import run

VIOLATION = 86


def in_matrix(*values):
    """Leaves one case of a parametrised test to `make matrix`, because the other cases cover its traits."""
    return pytest.param(*values, marks=pytest.mark.matrix)


def casehard_command(*words):
    return CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)


def as_json(*words, status=0):
    done = casehard_command(*words, "--format", "json")
    assert (done.exit_code, done.stderr) == (status, "")
    document = json.loads(done.stdout)
    assert document["schema"] == 1
    return document


def tool(name, *words):
    done = subprocess.run([f"arm-none-eabi-{name}", *words], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr[:2000]) == (0, "")
    return done.stdout


def assert_runs_the_same(original, output, board, argument="none"):
    before, after = run(original, board, argument), run(output, board, argument)
    assert before.status == 0
    assert before.output
    assert (after.status, after.output) == (0, before.output)


def manifest_of(path):
    return manifest.Manifest.from_bytes(load(path).section(manifest.SECTION).data)


def routine_address(path, name):
    return next(routine.address for routine in manifest_of(path).routines if routine.name == name)


def patched(path, output, writes=(), new_manifest=None):
    """Writes a copy of an image with other bytes at some addresses, or with another manifest."""
    image = load(path)
    segments = []
    for segment in image.segments:
        data = bytearray(segment.data)
        for address, code in dict(writes).items():
            if address in segment.loaded:
                data[address - segment.load_address : address - segment.load_address + len(code)] = code
        segments.append(replace(segment, data=bytes(data)))
    sections = [
        replace(section, data=new_manifest, size=len(new_manifest))
        if new_manifest is not None and section.name == manifest.SECTION
        else section
        for section in image.sections
    ]
    output.write_bytes(write_elf(replace(image, segments=tuple(segments), sections=tuple(sections))))
    return output
