"""The page, as a person uses it in Chromium."""

from dataclasses import replace

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from casehard.model.assessment import Level, Region, Use
from casehard.model.gadgets import Ability, Ending, Reason
from casehard.reports.as_html import render_html
from casehard.reports.as_junit import render_junit
from casehard.reports.as_sarif import render_sarif
from tests.reports.overviews import (
    HOSTILE_AS_SHOWN,
    REGIONS,
    WAIVERS,
    finding,
    full_image,
    gadget,
    hostile_overview,
    image,
    overview,
    unreadable,
)

PAGE_SIZE = 15


def one(page, selector):
    return page.find_element(By.CSS_SELECTOR, selector)


def each(page, selector, expression):
    script = f"return [...document.querySelectorAll(arguments[0])].map(node => {expression})"
    return page.execute_script(script, selector)


def texts(page, selector):
    """Returns what the visible elements say, with their white space folded."""
    shown = each(page, selector, "node.checkVisibility() ? node.innerText : null")
    return [" ".join(text.split()) for text in shown if text is not None]


def search(page, section, phrase):
    one(page, f"#{section} input").send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.BACKSPACE, phrase)


def choose(page, section, **choices):
    for name, option in choices.items():
        Select(one(page, f"#{section} [name={name}]")).select_by_visible_text(option)


def open_rows(page, section):
    """Opens every row, and waits until the page has heard of it."""
    script = """
        const rows = [...document.querySelectorAll(arguments[0])];
        const opened = rows.map(row => new Promise(done => { row.ontoggle = done; row.open = true; }));
        Promise.all(opened).then(() => arguments[1]());
    """
    page.execute_async_script(script, f"#{section} details:not([open])")


@pytest.fixture
def emulate(browser):
    yield lambda command, **settings: browser.execute_cdp_cmd(f"Emulation.{command}", settings)
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": []})
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


@pytest.mark.parametrize("render", [render_html, render_junit, render_sarif])
def test_the_same_overview_gives_the_same_ascii(render):
    assert render(hostile_overview()).encode("ascii") == render(hostile_overview()).encode("ascii")


@pytest.mark.toolchain
def test_the_verdict_comes_first_and_every_section_follows(show):
    page = show(overview(full_image(), waivers=WAIVERS, changes=("flash grew",)))
    assert texts(page, "h1, h2") == [
        *("Failed", "build/app.elf failing", "Properties", "Memory map", "Gadget counts", "Mitigations"),
        *("Findings", "Gadgets", "Waivers", "Changes", "Not analysed", "Assumptions"),
    ]
    assert texts(page, ".totals li")[:3] == ["1 failing finding", "2 other findings", "1 waived finding"]
    assert texts(page, "#properties li")[3:] == [
        "context-integrity conditional see 1 claimed: holds",
        "write-xor-execute holds",
        "the tasks' stacks are as listed",
    ]
    assert texts(page, "#waivers .badge") == ["used", "unused", "expired"]
    assert page.execute_script("return performance.getEntriesByType('resource')") == []


@pytest.mark.toolchain
def test_the_verdict_needs_no_script(show, emulate):
    emulate("setScriptExecutionDisabled", value=True)
    page = show(overview(image("good.elf"), full_image(), unreadable()))
    assert texts(page, ".words") == ["Failed the headline"]
    assert texts(page, "main li") == ["build/app.elf: fails", "build/broken.elf: the ELF header is cut short"]


@pytest.mark.toolchain
def test_a_bare_report_claims_no_verdict_and_has_no_empty_sections(show):
    page = show(overview(image(rules=(), summary=full_image().summary), passed=None, policy=None))
    assert texts(page, "h1, h2") == ["Report", "build/app.elf", "Gadget counts", "Gadgets"]
    assert texts(page, "#counts .series b") == ["2,140", "27", "310", "0", "4"]
    assert "only counts gadgets" in one(page, "#gadgets").text


@pytest.mark.toolchain
def test_the_chart_is_to_scale(show):
    page = show(overview(full_image()))
    counts = [int(text.replace(",", "")) for text in texts(page, "#counts .series b")]
    widths = each(page, "#counts .bar", "node.getBoundingClientRect().width")
    assert counts == [2276, 2140, 2276, 27, 0, 310, 611, 0, 1890, 4]
    assert widths == pytest.approx([widths[0] * count / 2276 for count in counts], abs=2)


@pytest.mark.toolchain
def test_tiny_and_distant_regions_stay_readable(show):
    regions = (*REGIONS, Region("all", Use.RAM, 2**63, 2**63), Region("byte", Use.GUARD, 2**64 - 1, 1))
    page = show(overview(image(regions=regions)))
    labels = texts(page, "#memory :is(h3, li):not(.use-gap)")
    assert len(labels) == len(regions)
    assert labels[-1] == "byte guard 0xffffffffffffffff\u20130xffffffffffffffff 1 B"
    assert min(each(page, "#memory li", "node.offsetHeight")) >= 18
    assert min(each(page, ".strip span", "node.offsetWidth")) >= 3


@pytest.mark.toolchain
def test_findings_are_searched_opened_and_paged_by_keyboard(show):
    page = show(overview(full_image()))
    assert texts(page, "#findings summary > :nth-child(2)") == ["new, fails", "known", "open", "waived"]
    search(page, "findings", "UART.C:42")
    ActionChains(page).send_keys(Keys.TAB * 5, Keys.ENTER).perform()  # past the four filters
    page.implicitly_wait(5)
    assert one(page, "#findings pre").text == "ldr r3, [r0, #4]\nstr r1, [r3]"
    assert "harden with --pass store-hardening" in one(page, "#findings .detail").text
    one(page, "#gadgets [name=next]").send_keys(Keys.ENTER * 3)
    assert one(page, "#gadgets .status").text == "31\u201340 of 40 gadgets"
    assert page.switch_to.active_element.text == "Next"


@pytest.mark.toolchain
def test_100000_gadgets_and_25000_findings_are_searched_in_a_small_document(show):
    gadgets = tuple(map(gadget, range(100_000)))
    findings = [*[finding(level=Level.NOTE)] * 24_999, finding(address=0xFFFF_8000_0000_0001)]
    page = show(overview(image(findings=findings, gadgets=gadgets)))

    def assert_lists(matches):
        addresses = [f"{match.address:#010x}" for match in matches]
        assert texts(page, "#gadgets summary > :first-child") == addresses[:PAGE_SIZE]
        assert f" of {len(matches):,} gadget" in one(page, "#gadgets .status").text
        assert page.execute_script("return document.querySelectorAll('*').length") < 600

    assert_lists(gadgets)
    one(page, "#gadgets [name=last]").click()
    assert texts(page, "#gadgets summary > :first-child")[-1] == f"{gadgets[-1].address:#010x}"
    search(page, "gadgets", "r3,  #7")
    matches = [entry for entry in gadgets if "r3, #7" in entry.text]
    assert_lists(matches)
    choose(page, "gadgets", reach="reachable", ending="call", ability="pivot")
    wanted = (True, Ending.CALL, True)
    assert_lists([m for m in matches if (m.reachable, m.ending, Ability.PIVOT in m.abilities) == wanted])
    open_rows(page, "gadgets")
    assert Reason.ENTRY.sentence in one(page, "#gadgets .detail").text
    choose(page, "gadgets", reach="any", ending="any", ability="any")
    search(page, "gadgets", "n_987_")
    assert_lists(gadgets[98_700:98_800])
    search(page, "gadgets", "0x8030d3e")
    assert_lists(gadgets[-1:])
    search(page, "gadgets", "zz")
    assert one(page, "#gadgets .status").text == "No gadget matches"
    choose(page, "findings", gate="fails")
    assert texts(page, "#findings .place code") == ["0xffff800000000001"]


@pytest.mark.toolchain
def test_a_fleet_lists_failures_first_and_shows_one_image(show):
    fleet = [image(f"node-{number}.elf") for number in range(2000)]
    page = show(overview(*fleet, full_image(), unreadable()))
    assert texts(page, "#images .main")[:3] == ["build/broken.elf", "build/app.elf", "node-0.elf"]
    assert texts(page, "#image .problem") == ["the ELF header is cut short"]
    one(page, "#images .rows button:nth-child(2)").send_keys(Keys.ENTER)
    assert len(texts(page, "#findings summary")) == 4
    search(page, "images", "-1999")
    one(page, "#images .rows button").click()
    assert texts(page, "h2") == ["Images", "node-1999.elf passing", "Findings"]
    assert texts(page, "#findings .body") == ["No findings from 2 rules."]


@pytest.mark.toolchain
def test_hostile_names_stay_text_and_run_nothing(show):
    page = show(hostile_overview())
    assert texts(page, "#image .problem") == [HOSTILE_AS_SHOWN]
    one(page, "#images .rows button:nth-child(2)").click()
    open_rows(page, "findings")
    open_rows(page, "gadgets")
    places = "header, #images, #image, #properties, #memory, #mitigations, .detail, #waivers, #changes, #assumptions"
    assert [HOSTILE_AS_SHOWN in text for text in texts(page, places)] == [True] * 12
    assert each(page, "script, img", "node.type") == ["application/json", "module"]
    assert page.execute_script("return window.ran") is None


@pytest.mark.toolchain
def test_the_pages_policy_blocks_a_script_that_is_not_its_own(browser, tmp_path):
    altered = tmp_path / "altered.html"
    altered.write_text(render_html(overview(image())).replace("</body>", "<script>window.ran = 1</script></body>"))
    browser.get(altered.as_uri())
    [complaint] = browser.get_log("browser")
    assert "Content Security Policy" in complaint["message"]
    assert browser.execute_script("return window.ran") is None


@pytest.mark.toolchain
def test_the_page_fits_a_phone_and_follows_a_dark_theme(show, emulate):
    emulate("setDeviceMetricsOverride", width=340, height=700, deviceScaleFactor=1, mobile=False)
    long = "x" * 300
    wide = replace(full_image(long), gadgets=(replace(gadget(0), address=2**63, text=long, function=long),))
    page = show(overview(replace(wide, findings=(finding(function=long),)), image(), waivers=WAIVERS, policy=long))
    open_rows(page, "findings")
    open_rows(page, "gadgets")
    assert each(page, "html", "node.scrollWidth - node.clientWidth") == [0]
    red_of_paper = r"Number(getComputedStyle(node).backgroundColor.match(/\d+/)[0])"
    [light] = each(page, "body", red_of_paper)
    emulate("setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": "dark"}])
    [dark] = each(page, "body", red_of_paper)
    assert dark < 40 < 220 < light
