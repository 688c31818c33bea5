"""The scenes of hosts/wrappers.c. `.gg.v.` shows who holds six granules: the guest, the vault or the host."""

import pytest

from corpus.extensions.build import REFUSED, VIOLATION, run

pytestmark = pytest.mark.toolchain


@pytest.fixture
def host(hosted):
    return hosted("wrappers", "guest", "vault")


@pytest.fixture
def seen(host):
    def play(scene, **machine):
        done = run(host, scene, **machine)
        assert done.status == 0, done.output
        return done.output.splitlines()

    return play


def test_entries_nest_through_the_host_and_another_extension(seen):
    assert seen("nest") == [str(8 * sum(range(21)))]


def test_function_pointer_has_a_wrapper_in_its_own_extension_only(seen):
    assert seen("callback") == ["24, not the vault's"]


def test_function_pointer_traps_without_its_wrapper(host):
    assert run(host, "unwrapped").output.startswith("crash: unwrapped call (host,")


def test_two_cores_have_a_stack_each_and_share_a_grant(seen):
    assert seen("threads", cores=2) == ["sums 400 800, counter 400, back", "2 stacks, apart"]


def test_stacks_are_released_only_outside_entries_and_are_made_again(seen):
    assert seen("release") == ["released 0, 2 stacks", "released 1, 0 stacks", "8"]


def test_handler_with_its_own_record_enters_the_extension_that_it_interrupts(seen):
    assert seen("interrupt") == ["inside 1, 48"]


def test_grant_is_rounded_out_to_granules(seen):
    assert seen("rounding") == ["inside .gg...", "after ......"]


def test_two_arguments_may_overlap(seen):
    assert seen("two_arguments") == ["inside .ggg..", "after ......", "2"]


def test_inner_grant_leaves_the_outer_one_whole(seen):
    assert seen("two_entries") == ["inside ggggg.", "between ggg...", "after ......"]


def test_kept_memory_outlasts_a_grant_and_is_taken_back_as_often_as_it_was_kept(seen):
    assert seen("kept") == ["inside gggg..", "kept .gg...", "1", "kept .gg...", "1", "kept ......", "0"]


def test_granting_an_extension_its_own_memory_does_not_take_it_away(seen):
    assert seen("own_memory")[-1] == "after .gg..."


def test_grant_follows_pointers_to_its_depth(seen):
    assert seen("within_depth") == ["inside ggg...", "7", "after ......"]


def test_grant_follows_a_cycle_once(seen):
    assert seen("cycle") == ["inside gg....", "9", "after ......"]


def test_blocks_are_zeroed_and_tagged_until_freed(seen):
    assert seen("allocate") == ["reused 1, holds 0", "malloc .ggg..", "free ......", "calloc .gggg."]


def test_realloc_keeps_the_contents_and_moves_the_tags(seen):
    assert seen("reallocate") == ["old 0, 707070707070707 0", "grown .gggg.", "shrunk .gg..."]


def test_failed_allocation_gives_null_and_leaves_the_old_block(seen):
    assert seen("no_memory") == ["0 0 0 0", "0 0 0 0", "707070707070707"]


def test_checks_pass_up_to_the_last_byte(seen):
    assert seen("edges") == ["passed"]


def test_stack_and_vector_arguments_cross_both_ways(seen):
    assert seen("many") == ["11 10 9 8 7 6 5 4 3 2 1", "30"]


def test_import_returns_a_structure_through_x8(seen):
    assert seen("indirect_result") == ["123"]


def test_extensions_hold_memory_under_different_tags(seen):
    assert seen("two_tags") == ["kept ggvv..", "0", "block .v....", "the tag is in use"]


@pytest.mark.parametrize(
    ("scene", "cause", "place"),
    [
        ("not_started", "not started", "guest_nest"),
        ("nest_too_deep", "memory fault", "pc"),
        ("interrupt_without_record", "entry from an interrupt", "guest_nest"),
        ("beyond_depth", "tag fault", "pc"),
        ("held_by_another", "memory held by another", "guest_around"),
        ("short_fill_over", "memory not held", "memset"),
        ("long_fill_over", "memory not held", "memset"),
        ("short_copy_over", "memory not held", "memmove"),
        ("long_copy_over", "memory not held", "memmove"),
        ("fill_under", "memory not held", "memset"),
        ("fill_across", "memory not held", "memset"),
        ("fill_huge", "bad size", "memset"),
    ],
)
def test_violation(host, scene, cause, place):
    done = run(host, scene)
    assert done.output.splitlines()[-1].startswith(f"violation: {cause} (guest, {place}")
    assert done.status == VIOLATION


@pytest.mark.parametrize("cpu", ["max", "cortex-a57"])
def test_host_without_memory_tags_refuses_to_start_the_extension(host, cpu):
    done = run(host, "nest", cpu=cpu, mte=False)
    assert (done.status, done.output) == (REFUSED, "refused guest: the machine has no memory tags\n")
