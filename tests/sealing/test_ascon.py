import pytest

from casehard.sealing.ascon import Ascon
from tests.sealing.support import flipped, known_answers


@pytest.mark.parametrize("tag_size", [16, 8])
def test_the_known_answers_of_the_standard(tag_size):
    answers = known_answers()
    assert len(answers) == 33 * 33
    for key, nonce, plaintext, associated, result in answers:
        cipher, ciphertext, tag = Ascon(key, tag_size), result[:-16], result[-16:][:tag_size]
        assert cipher.encrypt(nonce, associated, plaintext) == (ciphertext, tag)
        assert cipher.decrypt(nonce, associated, ciphertext, tag) == plaintext
        assert cipher.decrypt(nonce, associated, ciphertext, flipped(tag, 8 * tag_size - 1)) is None
        assert cipher.decrypt(nonce, associated, ciphertext, tag[:-1]) is None
