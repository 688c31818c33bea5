"""The packer that every instruction set shares."""

from types import SimpleNamespace

import pytest

from casehard.model.ranges import Range
from casehard.rewriter.packing import LackOfFlashError, Space, pack

HOLES, SPARE = [Range(0x100, 0x120), Range(0x202, 0x210)], [Range(0x1000, 0x1040)]


def blocks(**sizes):
    return {name: SimpleNamespace(size=size, alignment=4) for name, size in sizes.items()}


def test_each_block_takes_the_smallest_hole_that_fits_and_else_spare_flash():
    starts = pack(blocks(small=12, pinned=8, medium=20, large=48), {"pinned": 0x80}, Space(HOLES), SPARE)
    assert starts == {"pinned": 0x80, "large": 0x1000, "medium": 0x100, "small": 0x114}


def test_blocks_that_belong_together_go_first_and_skip_the_holes():
    starts = pack(blocks(large=48, routine=8), {}, Space(HOLES), SPARE, together={"routine"})
    assert starts == {"routine": 0x1000, "large": 0x1008}


@pytest.mark.parametrize(("padding", "missing"), [(None, 52), (2, 50)])
def test_a_lack_of_flash_is_refused_with_the_bytes_that_are_missing(padding, missing):
    with pytest.raises(LackOfFlashError, match=f"up to {missing} more bytes"):
        pack(blocks(first=48, second=48), {}, Space(HOLES), SPARE, padding=padding)
