"""What the pass encodes, read back by the decoders that the verifier uses."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from casehard.isa.thumb.mpu import decode_v7, decode_v8
from casehard.model.domains import Domains, DomainTask
from casehard.model.ranges import Range, align_down, align_up, merged
from casehard.planning.thumb.domains.regions import ANYONE, V7, V8, covers_of, stack_covers
from casehard.runtime.domains.layout import Layout

SPANS = st.builds(
    lambda start, size: Range(start, start + size), st.integers(0x2000_0000, 0x2002_0000), st.integers(1, 1 << 16)
)
UNITS = [(V7(), decode_v7), (V8([]), decode_v8)]


def opened(mpu, decode, covers):
    return merged(span for cover in covers for span in decode(*mpu.encode(cover, ANYONE)).spans)


@pytest.mark.parametrize(("mpu", "decode"), UNITS)
@settings(max_examples=40)
@given(SPANS)
def test_regions_open_every_whole_granule_and_no_other_byte(mpu, decode, span):
    granules = Range(align_up(span.start, 32), align_down(span.end, 32))
    assert opened(mpu, decode, [cover for _, cover in covers_of(mpu, span)]) == merged([granules])


@pytest.mark.parametrize(("mpu", "decode"), UNITS)
@settings(max_examples=60)
@given(SPANS.filter(lambda span: span.size >= 512))
def test_two_regions_open_one_run_of_most_of_a_stack(mpu, decode, span):
    (run,) = opened(mpu, decode, stack_covers(mpu, span, 2, span.start + 64))
    assert span.covers(run)
    assert 2 * run.size > span.size


def test_a_small_headroom_still_holds_what_a_dispatch_pushes():
    domains = Domains(tasks=(DomainTask(name="only", handler=0),), mode="traps", headroom=128)
    layout = Layout(domains, Range(0x1000, 0x2000), Range(0, 48), is_v8=False, has_fpu=True)
    assert layout.floor - layout.stack.start >= 40 + 32 + 64 + 104 + 8  # its two pushes, s16-s31, and the drop
