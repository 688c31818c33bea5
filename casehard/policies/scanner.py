"""Applies the rules on instructions to the code that a policy does not trust."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from casehard.isa import summary
from casehard.isa.instruction import Flow
from casehard.isa.thumb.system import PROTECTION_UNITS
from casehard.model.assessment import Level
from casehard.model.findings import Rule
from casehard.model.options import CORTEX_M, RISC_V
from casehard.model.ranges import total_size
from casehard.policies import patterns, rules
from casehard.policies.fingerprints import Draft, Identities, draft, essence, without_numbers
from casehard.policies.policy import Policy
from casehard.policies.trust import Trust
from casehard.survey.code import Code, Site
from casehard.survey.subject import Subject
from casehard.survey.sweep import swept_code

_SUSPEND_THE_MPU = ("cpsid f", "cpsid if", "msr faultmask")


def _code_of(subject: Subject) -> Code:
    if subject.arch in RISC_V:
        from casehard.survey.riscv import risc_v_code

        return risc_v_code(subject)
    if subject.arch not in CORTEX_M:
        return swept_code(subject)
    from casehard.survey.thumb import cortex_m_code

    return cortex_m_code(subject)


class Scanner:
    """Applies the rules to one image. Once `findings` has run, `not_analysed` says what it could not cover."""

    def __init__(self, subject: Subject, policy: Policy, identities: Identities) -> None:
        self._subject, self._policy, self._identities = subject, policy, identities
        self._levels = {rule.id: policy.levels[rule.id] for rule in rules.ON_CODE if rule.id in policy.levels}
        self._levels |= {rules.FORBIDDEN_INSTRUCTION.id: Level.ERROR} if policy.forbidden else {}
        self._trust, self._code = Trust(subject, policy.trusted), _code_of(subject)
        self.assumptions, self.not_analysed = list(self._code.assumptions), list[str]()
        if self._trust.spans:
            self.assumptions.append(f"the {total_size(self._trust.spans)} bytes of trusted code are sound")

    @cached_property
    def _untrusted(self) -> list[Site]:
        return [site for address, site in sorted(self._code.sites.items()) if address not in self._trust]

    def _finding_at(self, rule: Rule, site: Site, message: str, detail: str = "", amount: int | None = None) -> Draft:
        text = site.text
        detail = detail or essence(text, keep_numbers=site.summary.flow is Flow.SYSTEM_CALL or "csr" in text[:3])
        return draft(rule, self._levels[rule.id], site.address, message, detail, text=text, amount=amount)

    def _with_trait(self, trait: int) -> Iterator[Site]:
        return (site for site in self._untrusted if site.summary.traits & trait)

    def _protection_writes(self) -> Iterator[Draft]:
        rule, subject = rules.PROTECTION_WRITE, self._subject
        for site in self._with_trait(summary.SETS_PROTECTION):
            yield self._finding_at(rule, site, "this reprograms the protection unit")
        for site in self._with_trait(summary.STORES):
            span = self._code.fixed_stores.get(site.address)
            if span and any(span.overlaps(unit) for unit in PROTECTION_UNITS):
                yield self._finding_at(
                    rule, site, f"this stores to the protection unit at {span.start:#010x}", str(span)
                )
            elif site.address in self._code.near_protection:
                yield self._finding_at(rule, site, "this store's address is computed from that of the protection unit")
        unseen = any(site.address in self._code.unlifted_stores for site in self._untrusted)
        if unseen and self._levels.get(rules.UNPROVEN_STORE.id) is not Level.ERROR:
            yield from self._cannot_tell(rule, "the addresses of some stores", "their code was not lifted")
        if subject.arch in CORTEX_M and not subject.derivation.all_hold:  # where they hold, HFNMIENA is set
            for site in self._with_trait(summary.CHANGES_MODE):
                if site.text.startswith(_SUSPEND_THE_MPU):
                    yield self._finding_at(
                        rule, site, "this sets FAULTMASK, which suspends the MPU unless HFNMIENA is set"
                    )

    def _unproven_stores(self) -> Iterator[Draft]:
        """One finding for each function, since most stores of an image that was not hardened are unproven."""
        if self._subject.arch in ("arm", "aarch64"):
            yield from self._cannot_tell(rules.UNPROVEN_STORE, "stores to page tables", self._subject.lift_failure)
        groups: dict[object, list[Site]] = {}
        for site in self._untrusted:
            if site.address in self._code.unproven_stores:
                groups.setdefault(self._subject.functions.at(site.address), []).append(site)
        for sites in groups.values():
            what = f"{len(sites)} privileged stores have" if sites[1:] else "a privileged store has"
            yield self._finding_at(rules.UNPROVEN_STORE, sites[0], f"{what} no proven address", "stores", len(sites))

    def _privileged_instructions(self) -> Iterator[Draft]:
        for site in self._with_trait(summary.PRIVILEGED):
            if site.address not in self._code.guarded:
                yield self._finding_at(rules.PRIVILEGED_INSTRUCTION, site, "this instruction needs privilege")

    def _privileged_writes(self) -> Iterator[Draft]:
        for site in self._with_trait(summary.CHANGES_MODE):
            if site.address not in self._code.guarded:
                yield self._finding_at(
                    rules.PRIVILEGED_WRITE, site, "this changes privileged state, and nothing guards it"
                )

    def _system_calls(self) -> Iterator[Draft]:
        for site in self._untrusted:
            if site.summary.flow is Flow.SYSTEM_CALL:
                yield self._finding_at(rules.SYSTEM_CALL, site, "this trap gains privilege outside the kernel")

    def _is_internal(self, address: int) -> bool:
        """Whether the address lies in trusted code, and is not one of its entries."""
        return address in self._trust and address not in self._trust.entries

    def _direct_targets(self, site: Site) -> Iterator[int]:
        """Where control can go from this instruction without a pointer."""
        if site.target is not None:
            yield site.target
        if site.address in self._code.far_calls:
            yield self._code.far_calls[site.address]
        # After a call that never returns, or padding, the next function only seems to follow.
        falls_through = site.summary.flow in (Flow.NEXT, Flow.BRANCH) and site.summary.name != "nop"
        if falls_through and self._code.pointed_to is not None:
            yield site.address + site.summary.size

    def _trusted_entries(self) -> Iterator[Draft]:
        """Findings for each way into trusted code, direct or by pointer, that is not a listed entry."""
        rule, functions = rules.TRUSTED_ENTRY, self._subject.functions
        if not self._trust.spans:
            return
        pointed_to = self._code.pointed_to
        if pointed_to is None:
            yield from self._cannot_tell(rule, "calls into trusted code through pointers", "the code was only swept")
        for site in self._untrusted:
            is_pin = site.address in (pointed_to or ()) and functions.at(site.address) is None
            for target in filter(self._is_internal, () if is_pin else self._direct_targets(site)):
                entered = functions.name_at(target) or "trusted code"
                message = f"this enters {entered} at {target:#010x}, which is no entry"
                yield self._finding_at(rule, site, message, f"to {self._identities.of(target)}")
        for entry in filter(self._is_internal, sorted(pointed_to or ())):
            message = "a pointer may call this trusted function, which is no entry"
            yield draft(rule, self._levels[rule.id], entry, message, "pointer")

    def _forbidden_instructions(self) -> Iterator[Draft]:
        verdicts: dict[tuple[str, bytes], str | None] = {}
        for site in self._untrusted:
            key = site.isa.name, site.code
            if key not in verdicts:
                verdicts[key] = next((text for text in self._policy.forbidden if patterns.matches(text, site)), None)
            if verdicts[key]:
                yield self._finding_at(rules.FORBIDDEN_INSTRUCTION, site, f"the policy forbids {verdicts[key]!r}")

    def _cannot_tell(self, rule: Rule, what: str, why: str) -> Iterator[Draft]:
        """Notes what a rule cannot cover. Where the rule is an error, so is that."""
        self.not_analysed.append(f"{what}: {why}")
        if self._levels[rule.id] is Level.ERROR:
            yield draft(rules.NOT_ANALYSED, Level.ERROR, None, f"{rule.id} cannot cover {what}: {why}", rule.id)

    def _blind_spots(self) -> Iterator[Draft]:
        """Findings for code that the scan could not follow, and for trusted names that match nothing."""
        level = min(self._levels.values(), key=list(Level).index)
        for address, why in self._code.gaps.items():
            if address not in self._trust:
                message = f"the scan cannot go on here: {why}"
                yield draft(rules.NOT_ANALYSED, level, address, message, without_numbers(why))
        if not self._untrusted:
            yield draft(rules.NOT_ANALYSED, level, None, "there is no untrusted code to scan", "no code")
        for name, suggestion in self._trust.unmatched:
            yield draft(rules.UNMATCHED_NAME, Level.ERROR, None, f"{name} matches nothing{suggestion}", name)

    def findings(self) -> Iterator[Draft]:
        """The findings of every rule that the policy gives a level."""
        checks = {
            rules.PROTECTION_WRITE: self._protection_writes,
            rules.UNPROVEN_STORE: self._unproven_stores,
            rules.PRIVILEGED_INSTRUCTION: self._privileged_instructions,
            rules.PRIVILEGED_WRITE: self._privileged_writes,
            rules.SYSTEM_CALL: self._system_calls,
            rules.TRUSTED_ENTRY: self._trusted_entries,
            rules.FORBIDDEN_INSTRUCTION: self._forbidden_instructions,
        }
        for rule, check in checks.items():
            if rule.id in self._levels:
                yield from check()
        yield from self._blind_spots()
