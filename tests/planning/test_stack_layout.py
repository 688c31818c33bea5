"""Where the stack, its guard and its shadow go in firmware that links its stack, or uses all its RAM."""

import re

import pytest

import casehard
from casehard import Options, Range
from tests.support import manifest_of
from tests.support.habits import FLASH, RAM, assert_same, firmware

pytestmark = pytest.mark.toolchain

PART, ONE_BANK = "STM32F405RG", [Range(RAM, RAM + 0x2_0000)]
SECOND_BANK = Range(0x1000_0000, 0x1001_0000)
WORK = """
OPAQUE static int deep(int seed) {
    volatile int frame[70];
    for (int i = 0; i < 70; i++) frame[i] = seed + i;
    return frame[9];
}
"""
STACK_IN_BSS = f"""
static volatile int below[BELOW] __attribute__((section(".bss.first"))), above __attribute__((section(".last")));
static uint64_t stack[64];
#define TOP (stack + 64)
{WORK}
int main(void) {{ below[BELOW - 1] = 5, above = 7; return deep(3) + below[BELOW - 1] + above; }}
"""
CLEARS = '#define FIRST "ldr r0, =0x20000000; ldr r1, =ram_end; movs r2, #0; 1: stm r0!, {r2}; cmp r0, r1; blo 1b"\n'
PAINTS = """
OPAQUE static void paint(volatile uint32_t *low) { volatile uint32_t here; while (low < &here - 32) *low++ = 0x55; }
int main(void) { paint(end + 16); return 0; }
"""
SETS_MEMORY = """
OPAQUE static void fill(volatile char *to, int value, unsigned size) {
    for (volatile char *last = to + size; to != last;) *to++ = value;
}
int main(void) { fill((char *)end, 0x55, 0x1f000); return 0; }
"""
PLAIN = f"{WORK}int main(void) {{ return deep(1); }}"


def _harden(image, **options):
    output = image.with_name("out.elf")
    return casehard.harden(image, output, Options(**options)), output


@pytest.mark.parametrize(
    ("suffix", "below", "options", "isolation"),
    [
        (".elf", 1, {"part": PART}, "mpu"),
        (".bin", 300, {"part": PART, "boot_test": False}, "mpu"),
        (".hex", 300, {"ram": ONE_BANK}, "checks"),
        (".elf", 20_000, {"part": PART, "ram": ONE_BANK}, "checks"),  # no room to shadow all the variables
    ],
)
def test_a_stack_that_start_up_clears_keeps_all_its_bytes(suffix, below, options, isolation, tmp_path):
    image = firmware(tmp_path, f"#define BELOW {below}\n{STACK_IN_BSS}", suffix)
    result, output = _harden(image, **options)
    memory = result.verification.memory
    assert manifest_of(output).isolation == isolation
    assert memory.stack.size >= 512
    assert memory.records.start > memory.stack.end
    assert_same(tmp_path, output)


def test_a_region_table_shows_a_stack_that_ends_with_a_page(tmp_path):
    """Nothing else tells this stack from one that grows down from the end of RAM."""
    table = "__attribute__((used)) static const uint32_t region[] = {0, 0x20000000, 0x1000, 0};\n"
    image = firmware(tmp_path, f"#define TOP (void *)0x20001000\n{table}{PLAIN}", ".hex")
    with pytest.raises(casehard.RefusalError, match="no free RAM") as refused:
        _harden(image, boot_test=False)
    assert "--part" in refused.value.remedy
    assert _harden(image, part=PART)[0].verification.memory.stack == Range(RAM, RAM + 0x1000)


def test_the_bounds_that_arms_library_asks_for_are_the_stacks(tmp_path):
    bounds = "ldr r0, =0x20000100; ldr r1, =0x20008500; ldr r2, =0x20008100; ldr r3, =0x20008100; bx lr; .ltorg"
    source = f"""#define TOP (void *)0x20008500
    __attribute__((naked, used)) void stack_and_heap(void) {{ __asm("{bounds}"); }}
    #define FIRST "bl stack_and_heap"
    {PLAIN}"""
    result, _ = _harden(firmware(tmp_path, source, ".hex"), ram=ONE_BANK, boot_test=False)
    assert result.verification.memory.stack == Range(RAM + 0x8100, RAM + 0x8500)
    assert any("as the start-up code at" in text for text in result.assumptions)


@pytest.mark.parametrize(
    "first",
    [
        "ldr r1, =0x08000000; ldr r2, [r1]; msr msp, r2",
        "ldr r0, =0xe000ed08; ldr r1, [r0]; ldr r2, [r1]; mov sp, r2",
        "ldr r0, =0x20010000; mov sp, r0",
    ],
    ids=["from the table", "through VTOR", "another constant"],
)
def test_reset_code_may_set_sp_itself(first, tmp_path):
    result, output = _harden(firmware(tmp_path, f'#define FIRST "{first}"\n{PLAIN}'))
    assert result.verification.memory.stack.end == (RAM + 0x1_0000 if "0x20010000" in first else RAM + 0x2_0000)
    assert_same(tmp_path, output)


@pytest.mark.parametrize(
    ("source", "cause"),
    [(CLEARS + PLAIN, "the loop at"), (PAINTS, "the loop at"), (SETS_MEMORY, "the call at")],
    ids=["clears", "paints", "memset"],
)
def test_ram_that_is_swept_takes_no_shadow_even_with_no_boot_test(source, cause, tmp_path):
    image = firmware(tmp_path, source)
    with pytest.raises(casehard.RefusalError, match=f"are missing; {cause} .* clears or paints RAM"):
        _harden(image, boot_test=False)
    result, output = _harden(image, part=PART, boot_test=False)
    assert SECOND_BANK.covers(result.verification.memory.shadow)
    assert manifest_of(output).isolation == "checks"  # a closed guard would be written too


def test_what_only_the_boot_test_sees_rules_a_place_out(tmp_path):
    source = "static volatile uint32_t far = 0x1a000; int main(void) { return WORD((char *)data_start + far) = 1; }"
    image = firmware(tmp_path, source)
    assert RAM + 0x1_A000 in _harden(image, boot_test=False)[0].verification.memory.shadow
    with pytest.raises(casehard.RefusalError, match="no free RAM") as refused:
        _harden(image, ram=ONE_BANK)
    assert refused.value.setting.key == "target.stack"
    result, output = _harden(image, ram=ONE_BANK, stack=refused.value.setting.value)
    assert result.verification.memory.records.start > RAM + 0x1_A000
    assert_same(tmp_path, output)


def test_frames_behind_pointers_in_variables_count(tmp_path):
    layers = "".join(
        f"static int layer{n}(int x) {{ volatile char line[9000]; line[x] = x; return next{n - 1}(x) + line[x]; }}"
        f"static int (*volatile next{n})(int) = layer{n};"
        for n in range(1, 5)
    )
    image = firmware(tmp_path, f"#define next0(x) x\n{layers} int main(void) {{ return next4(3); }}")
    result, output = _harden(image, boot_test=False)
    assert result.verification.memory.stack.size >= 36_000
    assert_same(tmp_path, output)


def test_too_little_ram_is_refused_with_the_bytes_that_are_missing(tmp_path):
    source = f"static volatile char samples[3300];{WORK}int main(void) {{ return deep(samples[3299]); }}"
    image, ram = firmware(tmp_path, source, ram="4K"), Range(RAM, RAM + 4096)
    with pytest.raises(casehard.RefusalError) as refused:
        _harden(image, ram=[ram])
    takes, missing = map(int, re.search(r"takes (\d+) bytes, and at least (\d+) are", refused.value.reason).groups())
    assert 0 < missing <= takes < 1024
    assert refused.value.setting.key == "harden.passes"  # and no RAM that was not declared


def test_ram_that_is_off_at_reset_is_not_used(tmp_path):
    image, policy = firmware(tmp_path, PLAIN), tmp_path / "policy.toml"
    assert SECOND_BANK.covers(_harden(image, part=PART, boot_test=False)[0].verification.memory.shadow)
    policy.write_text(f'version = 1\n[target]\npart = "{PART}"\n[part]\noff-at-reset = ["{SECOND_BANK}"]')
    result = casehard.harden(image, tmp_path / "out.elf", Options(boot_test=False), policy=policy)
    assert ONE_BANK[0].covers(result.verification.memory.shadow)


def test_a_table_row_for_an_empty_section_names_no_variable(tmp_path):
    row = "__attribute__((used)) static const uint32_t empty[] = {0x2001f000, 0x2001f000};"
    result, _ = _harden(firmware(tmp_path, row + PLAIN, ".hex"), boot_test=False)
    assert result.verification.memory.stack.size >= 8192


def test_ram_that_only_a_payload_names_is_offered_as_a_guess(tmp_path):
    payload = "__attribute__((used)) static const uint32_t payload[] = {0x20001884};"
    image = firmware(tmp_path, payload + PLAIN, ".hex", ram="8K")
    found = casehard.inspect(image, Options(ram=[Range(RAM, RAM + 8192)], flash=[Range(FLASH, FLASH + 0x8000)]))
    assert (found.settled, found.loses) == (True, ())
    assert re.fullmatch(r"spare-ram = .*  # a guess", found.policy[-1])


def test_a_closed_guard_does_not_take_room_that_the_stack_may_need(tmp_path):
    source = f"static volatile char samples[0x20000 - 600];{WORK}int main(void) {{ return deep(samples[9]); }}"
    result, output = _harden(firmware(tmp_path, source), part=PART, boot_test=False)
    assert manifest_of(output).isolation == "checks"
    assert result.verification.memory.stack.size >= 584


def test_a_chance_word_of_data_does_not_cost_the_ram_above_the_stack(tmp_path):
    noise = "__attribute__((used)) static const uint32_t noise[] = {0x20000c14};"
    image = firmware(tmp_path, f"#define BELOW 1\n{noise}{STACK_IN_BSS}", ".hex")
    result, _ = _harden(image, part=PART, ram=ONE_BANK, boot_test=False)
    assert result.verification.memory.records.start > RAM + 0x1_0000
