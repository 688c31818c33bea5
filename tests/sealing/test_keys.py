import dataclasses
import errno
import hashlib
import hmac
import os
import pickle
import random
import re
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from hypothesis import given
from hypothesis import strategies as st

from casehard.isa.riscv.ecr import PERIOD, next_mask
from casehard.model.errors import InputError
from casehard.sealing.keys import Key, is_exposed, new_key, read_key, write_key
from tests.sealing.support import KEY, OTHER_KEY, SECRET, flipped

TEXT = f"casehard-key 1\nsecret {SECRET.hex()}\ncheck {hashlib.sha256(b'casehard-key 1' + SECRET).hexdigest()[:8]}\n"


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """Reads these bytes as a key file. Gives the key, or the error's message without the path."""
    path = tmp_path_factory.mktemp("keys") / "device.key"

    def read(content):
        path.write_bytes(content)
        try:
            return read_key(path)
        except InputError as error:
            message = str(error).replace(str(path), "")
        assert not re.search("[0-9a-fA-F]{6}", message)
        return message

    return read


def test_the_derivation_is_the_documented_one():
    parts = [hmac.digest(SECRET, bytes([0, 0, 0, part, 0, 0, 0, 40, 0, 0, 0, 2]) + b"abc", "sha256") for part in (0, 1)]
    assert KEY.derive("ab", b"c", 40) == b"".join(parts)[:40]
    assert KEY.identifier == KEY.derive("identifier", size=8).hex() != OTHER_KEY.identifier


def test_derivations_are_kept_apart():
    requests = [("ab", b"c", 32), ("a", b"bc", 32), ("abc", b"", 32), ("", b"abc", 32), ("ab", b"c", 16)]
    assert len({key.derive(*request)[:16] for request in requests for key in (KEY, OTHER_KEY)}) == 10


def test_the_reset_mask_is_balanced_and_has_the_full_period():
    seeded = random.Random(1)
    for _ in range(500):
        masks = [Key(seeded.randbytes(32)).reset_mask]
        for _ in range(PERIOD):
            masks.append(next_mask(masks[-1]))
        assert 10 <= masks[0].bit_count() <= 22
        assert len(set(masks)) == PERIOD


def test_a_key_shows_no_secret():
    key = Key(SECRET)
    assert key.reset_mask == KEY.reset_mask
    shown = f"{key} {key!r} {vars(key)} {dataclasses.asdict(key)}"
    for secret in SECRET.hex()[:12], repr(SECRET)[2:14], str(key.reset_mask):
        assert secret not in shown
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(key)
    with pytest.raises(dataclasses.FrozenInstanceError):
        key.identifier = "0"


def test_keys_compare_by_their_secret():
    assert len({KEY, Key(SECRET), new_key(), new_key()}) == 3
    with pytest.raises(ValueError, match="32 bytes, not 31"):
        Key(SECRET[1:])


@pytest.mark.parametrize(
    "content",
    [
        *(TEXT.encode(encoding) for encoding in ("ascii", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.replace("\n", " \r\n").encode(),
        TEXT.replace(" ", "\t").encode(),
        TEXT.upper().encode(),
        TEXT.strip().encode(),
        f"\n{TEXT}\n\n".encode(),
    ],
    ids=lambda content: str(len(content)),
)
def test_a_key_reads_the_same_however_it_was_saved(outcome, content):
    assert outcome(content) == KEY


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        (SECRET.hex(), "not a key file"),
        (TEXT.replace("key 1", "key 0"), "not a key file"),
        (TEXT.replace("key 1", "key 2"), "newer version"),
        ("casehard-key 12\nanother layout", "newer version"),
        (TEXT[:50], "damaged: its first line should be followed by"),
        (TEXT + TEXT, "and nothing else"),
        (TEXT.replace("a0a1", "a1a0"), "checksum does not match"),
        (TEXT + "\n" * 4096, "too large"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_gets_its_cause(outcome, text, cause):
    assert cause in outcome(text.encode())


def test_what_is_no_file_gets_its_cause(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    causes = {"missing": "does not exist", ".": "not a regular file", "pipe": "not a regular", "loop": "cannot read"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read_key(tmp_path / name)


def test_no_flipped_bit_gives_another_key(outcome):
    results = {outcome(flipped(TEXT.encode(), bit)) for bit in range(8 * len(TEXT))}
    assert {result for result in results if isinstance(result, Key)} == {KEY}


@given(st.integers(0, 200), st.integers(0, 200), st.binary(max_size=40), st.sampled_from(["utf-8", "utf-16"]))
def test_no_edit_gives_another_key_or_a_crash(outcome, start, length, inserted, encoding):
    content = TEXT.encode(encoding)
    result = outcome(content[:start] + inserted + content[start + length :])
    assert result == KEY or "key file" in result


@pytest.mark.parametrize("umask", [0, 0o022])
def test_the_file_is_private_and_whole_before_it_has_its_name(tmp_path, monkeypatch, umask):
    path, seen = tmp_path / "device.key", []
    monkeypatch.setattr(os, "fsync", lambda file: seen.append((os.fstat(file).st_mode & 0o777, path.exists())))
    before = os.umask(umask)
    try:
        write_key(path, KEY)
    finally:
        os.umask(before)
    assert seen[0] == (0o600, False)
    assert (path.read_text(), path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == (TEXT, 0o600, [path])


@pytest.mark.parametrize(("mode", "exposed"), [(0o600, False), (0o400, False), (0o640, True), (0o604, True)])
def test_exposure_follows_the_mode(tmp_path, mode, exposed):
    write_key(path := tmp_path / "device.key", KEY)
    path.chmod(mode)
    assert is_exposed(path) == exposed


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "folder").mkdir()
    (tmp_path / "link").symlink_to("file")
    (tmp_path / "dangling").symlink_to("nowhere")
    before = sorted(tmp_path.iterdir())
    for path in before:
        with pytest.raises(InputError, match="overwrites nothing"):
            write_key(path, KEY)
    assert (sorted(tmp_path.iterdir()), (tmp_path / "file").read_text()) == (before, "mine")


def test_one_writer_wins_a_race(tmp_path):
    path, keys, start = tmp_path / "device.key", [new_key() for _ in range(8)], Barrier(8)

    def write(key):
        start.wait()
        write_key(path, key)

    with ThreadPoolExecutor(8) as pool:
        errors = [future.exception() for future in [pool.submit(write, key) for key in keys]]
    assert sum(isinstance(error, InputError) for error in errors) == 7
    assert (read_key(path), list(tmp_path.iterdir())) == (keys[errors.index(None)], [path])


def test_a_failed_write_leaves_nothing(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(InputError, match="No such file or directory"):
        write_key(tmp_path / "missing/device.key", KEY)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InputError, match="No space left"):
        write_key(tmp_path / "device.key", KEY)
    assert list(tmp_path.iterdir()) == []
