from dataclasses import replace

import pytest

import casehard
from bench.ground_truth import recall_and_precision, true_functions
from casehard.image.elf_writer import write_elf
from casehard.image.files import load
from casehard.image.image import Segment
from corpus.build import build
from tests.support import casehard_command, in_matrix


@pytest.mark.toolchain
@pytest.mark.parametrize(
    "how",
    [
        in_matrix(("idioms", "m3", "gcc", "-O2")),
        ("idioms", "m33", "gcc", "-O0"),
        ("idioms", "stm32", "clang", "-Oz"),
        in_matrix(("codec", "m3", "clang", "-Oz")),
        ("codec", "m4f", "gcc", "-O2"),
        in_matrix(("coremark", "m3", "gcc", "-O2")),
        in_matrix(("drivers", "stm32", "gcc", "-O0")),
    ],
    ids=" ".join,
)
def test_functions_are_found_without_symbols(how):
    recall, precision = recall_and_precision(build(*how))
    assert recall >= 0.95
    assert precision >= 0.90


@pytest.mark.toolchain
def test_sizes_agree_with_the_symbol_table():
    image = build("codec", "m4f")
    truth = true_functions(image)
    errors = [
        abs(found.size - truth[found.address]) for found in casehard.inspect(image).functions if found.address in truth
    ]
    assert sum(error <= 2 for error in errors) > 0.85 * len(errors)


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("other_vectors", "move the vector table"),
        ("rom_call", "ROM or another image"),
        ("rom_table", "ROM or another image"),
        ("own_mpu", "sets up the MPU itself"),
        ("checksum", "checksum"),
        ("flash_write", "programs its own flash"),
        ("unknown_memory", "not known to be RAM"),
        ("process_stack", "process stack"),
        ("unprivileged", "drop its privilege"),
        ("label_distances", "targets cannot be told"),
        ("passed_register", "passed to a function"),
        ("flash_unlock", "unlocks its flash"),
        ("coprocessor", "unknown instruction 00 ee"),
    ],
)
def test_what_cannot_be_hardened_is_refused_by_name(case, reason, tmp_path):
    image, output = build(f"unsupported-{case}", "stm32"), tmp_path / "out.elf"
    output.write_text("earlier")
    done = casehard_command("harden", image, "-o", output, "--isolation", "mpu")
    assert done.exit_code == 3
    assert reason in done.stderr
    assert "remedy: " in done.stderr
    assert output.read_text() == "earlier"
    if case == "checksum":
        assert f"{casehard.inspect(image).obstacles[0].address:#010x}" in done.stderr


@pytest.mark.toolchain
def test_unwinding_is_refused(tmp_path):
    with pytest.raises(casehard.RefusalError, match="unwind"):
        casehard.harden(build("drivers", "stm32", "gcc", "-O2 -funwind-tables"), tmp_path / "out.elf")


@pytest.mark.parametrize(
    ("address", "data", "reason"),
    [
        (0x07FF_FE00, bytes.fromhex("3db8f396").ljust(512, b"\0"), "signed container"),
        (0x2000_4000, b"data", "into RAM"),
    ],
    ids=["MCUboot header", "loaded into RAM"],
)
def test_what_else_the_file_loads_can_stand_in_the_way(sample, address, data, reason):
    image = load(sample)
    sample.write_bytes(
        write_elf(replace(image, segments=(*image.segments, Segment(address, address, data, len(data), 4))))
    )
    with pytest.raises(casehard.RefusalError, match=reason):
        casehard.harden(sample, sample.with_name("out.elf"))


@pytest.mark.toolchain
def test_an_unused_function_that_cannot_be_hardened_is_reported(tmp_path):
    notes = casehard.harden(build("pointers"), tmp_path / "out.elf", casehard.Options(isolation="mpu")).notes
    assert len(notes) == 2
    assert all(reason in " ".join(notes) for reason in ("process stack", "sets up the MPU"))


@pytest.mark.toolchain
def test_the_remedy_for_unknown_memory_works(tmp_path):
    ram = [casehard.Range(0x2000_0000, 0x2002_0000), casehard.Range(0x3000_0000, 0x3001_0000)]
    result = casehard.harden(
        build("unsupported-unknown_memory", "stm32"), tmp_path / "out.elf", casehard.Options(ram=ram)
    )
    assert any(0x3000_0000 in span for span in result.verification.writable)
