from xml.etree.ElementTree import fromstring

from hypothesis import given, settings
from hypothesis import strategies as st

from casehard.model.assessment import Level, Standing
from casehard.reports.as_junit import render_junit
from tests.reports.overviews import WAIVERS, finding, full_image, hostile_overview, image, overview, unreadable


def parsed(shown):
    return fromstring(render_junit(shown).encode("ascii"))


def outcomes(root):
    return [
        (case.get("classname"), case.get("name"), [child.tag for child in case if child.tag != "system-out"])
        for case in root.iter("testcase")
    ]


def test_each_image_is_a_suite_and_each_rule_a_case():
    root = parsed(overview(image("good.elf"), image("bad.elf", [finding(), finding()]), unreadable("broken.elf")))
    assert outcomes(root) == [
        ("good.elf", "unconfined-store", []),
        ("good.elf", "unchecked-call", []),
        ("bad.elf", "unconfined-store", ["failure"]),
        ("bad.elf", "unchecked-call", []),
        ("broken.elf", "unreadable-image", ["error"]),
    ]
    counts = [[element.get(name) for name in ("tests", "failures", "errors")] for element in (root, *root)]
    assert counts == [["5", "1", "1"], ["2", "0", "0"], ["2", "1", "0"], ["1", "0", "1"]]


def test_a_failure_lists_its_findings_and_the_others_are_output():
    root = parsed(overview(full_image()))
    case = root.find(".//testcase[@name='unconfined-store']")
    assert case.findtext("failure").splitlines() == [
        "new error: 0x08001234 in uart_receive (src/uart.c:42): this store may reach protected memory",
        "    ldr r3, [r0, #4]",
        "    str r1, [r3]",
        "    remedy: harden with --pass store-hardening",
    ]
    assert case.findtext("system-out").startswith("known error: 0x08002000 in memcpy")
    assert "waived: runs before any input" in root.findtext(".//testcase[@name='forbidden-instruction']/system-out")
    assert root.get("failures") == "1"


def test_a_warning_fails_only_when_it_is_new():
    warnings = [finding(level=Level.WARNING, standing=standing) for standing in (Standing.OPEN, Standing.NEW)]
    assert [parsed(overview(image(findings=[warning]))).get("failures") for warning in warnings] == ["0", "1"]


def test_a_failed_run_is_never_all_green():
    assert outcomes(parsed(overview(image(rules=(), passed=False)))) == [("build/app.elf", "verdict", ["failure"])]
    root = parsed(overview(image(), passed=False, waivers=WAIVERS))
    assert outcomes(root)[-1] == ("casehard check", "summary", ["failure"])
    assert "expired waiver of gadget-budget" in root[-1].findtext("testcase/system-out")


def test_a_run_without_a_verdict_still_has_a_case():
    root = parsed(overview(image(rules=()), passed=None, command="gadgets"))
    assert outcomes(root) == [("build/app.elf", "gadgets", [])]


def test_an_image_given_twice_keeps_its_own_cases():
    assert len({(suite, name) for suite, name, _ in outcomes(parsed(overview(image(), image())))}) == 4


def test_a_large_fleet_stays_under_gitlabs_limit_and_says_what_is_left_out():
    findings = [finding()] * 200
    text = render_junit(overview(*(image(f"{number}.elf", findings) for number in range(2000))))
    assert len(text) < 30_000_000
    assert text.count("and 190 more; --format json lists them all") == 2000


def test_a_name_cannot_add_elements_or_attach_a_file():
    root = parsed(hostile_overview())
    assert {node.tag for node in root.iter()} == {
        "testsuites",
        "testsuite",
        "testcase",
        "failure",
        "error",
        "system-out",
    }
    assert "</script><script>" in root.findtext(".//failure")
    assert "[[ATTACHMENT" not in "".join(root.itertext())


@settings(max_examples=60)
@given(
    st.text(st.characters(exclude_categories=())) | st.binary().map(lambda raw: raw.decode(errors="surrogateescape"))
)
def test_any_name_gives_well_formed_xml(name):
    root = parsed(hostile_overview(name))
    assert (root.get("failures"), root.get("errors")) == ("1", "1")
