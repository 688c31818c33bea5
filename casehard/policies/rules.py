"""The rules that a policy adds to the verifier's. An ID keeps its meaning for good."""

from __future__ import annotations

from casehard.model.findings import Rule
from casehard.verify import rules as verifier_rules

WRITABLE_CODE = Rule(
    "writable-code",
    "Code can be written",
    "The code lies in RAM, or the file marks it both writable and executable. One stray store can change it, and "
    "with it whatever a scan has shown.",
    "link the code read-only, or list the memory as flash in the policy",
)
PROTECTION_WRITE = Rule(
    "protection-write",
    "Untrusted code reprograms the protection unit",
    "An instruction outside the trusted code writes the MPU, SAU, PMP or MMU settings, or suspends them.",
    "move it into the kernel, or list its function under [trusted]",
)
UNPROVEN_STORE = Rule(
    "unproven-store",
    "A store can reach the protection unit",
    "A Cortex-M maps its MPU into memory, so a privileged store to an unknown address can reprogram it. Each "
    "function has one finding, with the number of such stores.",
    "harden with --pass store-hardening, or waive the rule if this code runs unprivileged",
)
PRIVILEGED_INSTRUCTION = Rule(
    "privileged-instruction",
    "Untrusted code has a privileged instruction",
    "The instruction reads or writes state that only privileged code may, and lies outside the trusted code.",
    "review it, then list its function under [trusted]",
)
PRIVILEGED_WRITE = Rule(
    "privileged-write",
    "Untrusted code changes the core's privileged state",
    "On ARM this is a cps, or an msr to anything but APSR and BASEPRI. It can change the stack, the privilege or "
    "which handlers run. A write to CONTROL or MSP that the verifier has proved harmless is guarded, and allowed.",
    "mask interrupts with BASEPRI, or list the function under [trusted]",
)
SYSTEM_CALL = Rule(
    "system-call",
    "Untrusted code makes a trap that gains privilege",
    "An svc, hvc, smc or ecall lies outside the trusted code, so it does not pass through the kernel's own wrappers.",
    "call the kernel's service, or list the function under [trusted]",
)
TRUSTED_ENTRY = Rule(
    "trusted-entry",
    "Trusted code can be entered elsewhere than at its entries",
    "Untrusted code calls or jumps to trusted code that is no listed entry, or a pointer may lead there. That skips "
    "the checks that the entries make.",
    "call a listed entry, or add this one to trusted.entries",
)
MISSING_CANARY = Rule(
    "missing-canary",
    "There are no stack canaries",
    "No function checks a canary before it returns, so an overflow of a stack buffer goes unnoticed.",
    "compile with -fstack-protector-strong, or harden with --pass shadow-stack",
)
MISSING_BTI = Rule(
    "missing-bti",
    "Branch target identification is not used",
    "The architecture can have BTI, and the image holds no landing pad for it.",
    "if the core has BTI, compile with -mbranch-protection=standard",
)
MISSING_PAC = Rule(
    "missing-pac",
    "Return addresses are not signed",
    "The architecture can have pointer authentication, and no instruction in the image signs a return address.",
    "if the core has PAC, compile with -mbranch-protection=standard",
)
FORBIDDEN_INSTRUCTION = Rule(
    "forbidden-instruction",
    "Untrusted code has an instruction that the policy forbids",
    "The instruction matches a pattern under [forbid], and lies outside the trusted code.",
    "remove it, or list its function under [trusted]",
)
GADGET_BUDGET = Rule(
    "gadget-budget",
    "There are more gadgets than the policy allows",
    "One of the five gadget counts, or the count of callable functions or code, is above its budget under [gadgets].",
    "harden the image with all passes; `casehard gadgets --reachable` lists what is left",
)
GROWTH_LIMIT = Rule(
    "growth-limit",
    "Hardening takes more memory than the policy allows",
    "The flash that hardening adds, or the RAM of the guard, the shadow stack and the records, is above its limit.",
    "give a smaller --stack, leave out --no-reclaim, or raise the limit",
)
UNMATCHED_NAME = Rule(
    "unmatched-name",
    "The policy names code that the image lacks",
    "A function, section, range or entry under [trusted] matches nothing, so the rules about it would check nothing.",
    "correct the name, or check the image before it is stripped",
)
NOT_ANALYSED = Rule(
    "not-analysed",
    "A rule could not be applied in full",
    "Some code could not be decoded or followed, or the image gives too little to tell. That is not taken as a pass.",
    "check the image with its symbols, list the function under [trusted], or waive the finding",
)
UNREADABLE_IMAGE = Rule(
    "unreadable-image",
    "The image could not be read",
    "The file is missing or damaged, or is not for the policy's target. The other images are still checked.",
    "correct the file; for a raw image, give target.arch and target.base",
)
OBSTACLE = Rule(
    "obstacle",
    "Something stands in the way of hardening",
    "The firmware does something that a rewritten image could not keep doing, so `harden` would refuse it.",
    "follow the remedy in the finding",
)

ON_CODE = (PROTECTION_WRITE, UNPROVEN_STORE, PRIVILEGED_INSTRUCTION, PRIVILEGED_WRITE, SYSTEM_CALL, TRUSTED_ENTRY)
WITH_LEVELS = (WRITABLE_CODE, *ON_CODE, MISSING_CANARY, MISSING_BTI, MISSING_PAC)
WAIVABLE = (
    *verifier_rules.RULES,
    *WITH_LEVELS,
    FORBIDDEN_INSTRUCTION,
    GADGET_BUDGET,
    GROWTH_LIMIT,
    UNMATCHED_NAME,
    NOT_ANALYSED,
)
ALL = {rule.id: rule for rule in (*WAIVABLE, UNREADABLE_IMAGE, OBSTACLE)}
