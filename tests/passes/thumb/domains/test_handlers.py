"""A handler that no task lists has the kernel's rights. The report says so, and a policy can forbid it."""

import re

import pytest

import casehard
from tests.support.domains import refusal, rejections

pytestmark = pytest.mark.toolchain


def unlisted(output, policy):
    result = casehard.verify(output, policy=policy)
    assert result.passed
    found = re.search(r"may write anything: (.*) \(kernel.handlers\)", "\n".join(result.assumptions))
    return found[1].split(", ") if found else []


def with_handlers(text, names):
    listed = ", ".join(name if name.startswith("0x") else f'"{name}"' for name in names)
    return text.replace("[domains.kernel]\n", f"[domains.kernel]\nhandlers = [{listed}]\n")


def test_a_forgotten_task_is_named_and_a_list_of_handlers_forbids_it(confined, tmp_path):
    original, output, policy = confined("plant")
    of_kernel, whole = unlisted(output, policy), policy.read_text()
    forgetful = re.sub(r"\nlogger = .*", "", whole)
    (loose := tmp_path / "loose.toml").write_text(forgetful)
    casehard.harden(original, forgotten := tmp_path / "forgotten.elf", casehard.Options(boot_test=False), policy=loose)
    assert set(unlisted(forgotten, loose)) - set(of_kernel) == {"logger_task"}

    status, message = refusal(tmp_path, original, with_handlers(forgetful, of_kernel))
    assert (status, "neither this nor a task lists logger_task" in message) == (2, True)
    assert {rule for rule, _ in rejections(forgotten, tmp_path / "policy.toml")} >= {"domain-rules"}


@pytest.mark.matrix
@pytest.mark.parametrize("stripped", [False, True])
def test_the_names_in_the_report_serve_as_the_list(confined, tmp_path, stripped):
    original, output, policy = confined("plant", stripped=stripped)
    of_kernel = unlisted(output, policy)
    assert of_kernel
    (strict := tmp_path / "strict.toml").write_text(with_handlers(policy.read_text(), of_kernel))
    casehard.harden(original, tmp_path / "out.elf", casehard.Options(boot_test=False), policy=strict)
    assert unlisted(tmp_path / "out.elf", strict) == []
