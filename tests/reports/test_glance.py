from casehard.image.files import load
from tests.support import as_json, casehard_command

PART = ("--part", "STM32F405RG", "--ram", "0x20000000:128K")


def test_the_report_opens_with_the_verdict_the_memories_and_the_boot_test(sample, tmp_path):
    done = casehard_command("harden", sample, "-o", tmp_path / "out.elf", *PART)
    opening, assumed = done.stdout.split("\n\n")[:2]
    size = sum(span.size for span in load(tmp_path / "out.elf").loaded)
    for words in ("and verified", "5 hold", f"{size:,} of 1,048,576 bytes", "of 131,072 bytes", "the original exits"):
        assert words in opening
    assert assumed.startswith("Assumed of this image")


def test_sizes_that_nobody_gave_are_unknown_and_a_missing_boot_test_is_said(sample, tmp_path):
    words = "harden", sample, "-o", tmp_path / "out.elf", "--no-boot-test"
    report = as_json(*words)
    assert (report["usage"]["flash_size"], report["usage"]["ram_size"], report["boot_test"]) == (None, None, None)
    assert report["cost"]["ram"] < report["usage"]["ram_used"]
    assert "NOT run" in casehard_command(*words).stdout


def test_the_page_shows_the_same_lines(sample, tmp_path):
    page = casehard_command("harden", sample, "-o", tmp_path / "out.elf", *PART, "--format", "html").stdout
    assert "of 1,048,576 bytes" in page.partition("</header>")[0]
