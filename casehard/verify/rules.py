"""The verifier's rules. An ID keeps its meaning for good."""

from __future__ import annotations

from casehard.model.findings import (
    CORE_PROPERTIES,
    DOMAIN_PROPERTIES,
    ENCLAVE_PROPERTIES,
    MASKING_PROPERTIES,
    SFI_PROPERTIES,
    Property,
    Rule,
)

_ALL = CORE_PROPERTIES
_MASKS = (Property.MASKED_FLOW,)
_SEALS = (Property.SEALED_MEMORY,)
_STORES = (Property.STORE_CONFINEMENT, Property.WRITE_XOR_EXECUTE)
_CALLS = (Property.FORWARD_CFI,)
_RETURNS = (Property.RETURN_INTEGRITY,)
_CONTEXT = (Property.CONTEXT_INTEGRITY,)
_AGAIN = "harden the original image again, and do not change the output"
_AGAIN_CONFINE = "harden the original object again with this policy, and do not change the output"
_AGAIN_DOMAINS = "harden the original image again with this policy, and do not change the output"
_AGAIN_BUILD = "build the image again with `casehard enclave` and this policy, and do not change the output"

NO_MANIFEST = Rule(
    "no-manifest",
    "The image was not hardened",
    "casehard did not write this image, or its manifest section was removed. No property can be derived.",
    "harden the image, and keep the output's manifest section",
    _ALL,
)
AMBIGUOUS_FILE = Rule(
    "ambiguous-file",
    "A part might get other bytes than were verified, or start elsewhere",
    "The file's segments, sections and entry do not agree, so the outcome depends on the tool that programs it.",
    f"{_AGAIN}; if a RISC-V part does not start at the first word of flash, say where with --entry",
    tuple(Property),
)
MEMORY_MAP = Rule(
    "memory-map",
    "The memory map does not fit the image",
    "The map contradicts itself or the image, or the vector table is damaged. Every other proof rests on both.",
    f"correct the policy's flash and RAM, or {_AGAIN}",
    _ALL,
)
UNKNOWN_CODE = Rule(
    "unknown-code",
    "Control reaches code that cannot be verified",
    "An instruction is unknown, or a table jump has no bound. Nothing can be said about what runs next.",
    _AGAIN,
    _ALL,
)
BROKEN_PROMISE = Rule(
    "broken-promise",
    "A function does not do what its callers rely on",
    "The manifest says that it never returns, or that it leaves a register alone, and its code does not bear that out.",
    _AGAIN,
    _ALL,
)
ALTERED_ROUTINE = Rule(
    "altered-routine",
    "A trusted routine was changed",
    "The routines and tables that casehard adds are accepted only byte for byte, and this one differs.",
    _AGAIN,
    _ALL,
)
WITHDRAWN_ROUTINE = Rule(
    "withdrawn-routine",
    "The image carries a routine with a known flaw",
    "The release that hardened this image put in a routine that has since been withdrawn, and it earns nothing.",
    "harden the original image again with this casehard",
    _ALL,
)
UNKNOWN_ROUTINE = Rule(
    "unknown-routine",
    "A later casehard made this image",
    "The image has a routine that this casehard does not know, and says that a later release made it.",
    "verify it with that release or a later one",
    _ALL,
)
UNCONFINED_STORE = Rule(
    "unconfined-store",
    "A store may reach protected memory",
    "A privileged store is not proven to stay in its frame or in writable memory, so it could change the shadow "
    "stack, the code or the MPU.",
    "harden with --pass store-hardening",
    _STORES,
)
MPU_SETTINGS = Rule(
    "mpu-settings",
    "The MPU does not close what it must",
    "The boot stub leaves the MPU off, or opens memory that is not known to be RAM or a peripheral.",
    "harden with --pass store-hardening, and list all RAM in the policy",
    _STORES,
)
PMP_SETTINGS = Rule(
    "pmp-settings",
    "The PMP does not close what it must",
    "The boot stub leaves the PMP unset, or opens memory that is not known to be RAM or a device, or the firmware "
    "reprograms it.",
    "harden with --pass store-hardening, and list all RAM and devices in the policy",
    _STORES,
)
PRIVILEGED_STORES = Rule(
    "privileged-stores",
    "Stores can escape the PMP",
    "The PMP checks stores only while mstatus has MPRV set and MPP clear. A write may change that, or code other "
    "than a store to the shadow runs while it is off.",
    _AGAIN,
    _STORES,
)
EXECUTABLE_RAM = Rule(
    "executable-ram",
    "Writable memory can run",
    "An MPU region is both writable and executable, so injected code could run.",
    _AGAIN,
    (Property.WRITE_XOR_EXECUTE,),
)
STACK_GUARD = Rule(
    "stack-guard",
    "The stack can overflow unnoticed",
    "The guard is missing, or a frame could step over it. Stores to the stack are privileged, and would land beyond.",
    _AGAIN,
    _STORES,
)
UNFILTERED_FAULT = Rule(
    "unfiltered-fault",
    "A protection fault may be ignored",
    "A fault vector skips the filter, so the firmware's own handler could resume after a blocked store.",
    "harden with --pass store-hardening",
    _STORES,
)
UNCHECKED_CALL = Rule(
    "unchecked-call",
    "An indirect call is not checked",
    "An indirect call or jump skips the label check, so a corrupted pointer can lead anywhere.",
    "harden with --pass cfi",
    _CALLS,
)
STRAY_LABEL = Rule(
    "stray-label",
    "The label marks something that is no function",
    "The label occurs elsewhere than before a pinned function, so the label check would let a call go there.",
    _AGAIN,
    _CALLS,
)
UNPROTECTED_RETURN = Rule(
    "unprotected-return",
    "A return address can be overwritten",
    "A return or a tail call uses an address that has been in writable memory.",
    "harden with --pass shadow-stack",
    _RETURNS,
)
SHADOW_MISUSE = Rule(
    "shadow-misuse",
    "Untrusted data goes to the shadow stack",
    "Only a return address, an entry sp or a setjmp cookie may be stored in the shadow.",
    _AGAIN,
    _RETURNS,
)
UNTRUSTED_SP = Rule(
    "untrusted-sp",
    "sp can be corrupted",
    "sp is not proven to lie in the frame, or is unbalanced at a return. It selects the shadow slot that is used.",
    "harden with --pass shadow-stack",
    _RETURNS,
)
SETJMP_TOKEN = Rule(
    "setjmp-token",
    "longjmp can resume a dead frame",
    "A setjmp cookie outlives its frame, or a row of the table names no armed setjmp site.",
    _AGAIN,
    _RETURNS,
)
UNDISPATCHED_HANDLER = Rule(
    "undispatched-handler",
    "An interrupted context can be changed",
    "A handler starts or ends outside the dispatcher, which compares the interrupted registers with their copy.",
    "harden with --pass shadow-stack",
    _CONTEXT,
)
MODE_CHANGE = Rule(
    "mode-change",
    "The firmware may leave its stack or its privilege",
    "It writes PSP or the mode bits of CONTROL, or on RISC-V leaves machine mode or writes a CSR that may change how "
    "stores or traps behave. The protections cover privileged code on one stack.",
    "keep the firmware privileged and on the main stack",
    _CONTEXT + _RETURNS,
)
TASK_STACK = Rule(
    "task-stack",
    "A task can write another task's shadow",
    "A call or a store to the shadow does not follow a comparison of sp with the task's stack limit, or that limit is "
    "raised. A stack that overflows could then change another task's return addresses unnoticed.",
    _AGAIN,
    _RETURNS,
)
TASK_RULES = Rule(
    "task-rules",
    "The image allows more tasks than the policy",
    "The policy lists, counts or isolates the tasks, and the image's dispatcher does not enforce that.",
    "harden the original with this policy",
    _CONTEXT,
)
SECURE_API = Rule(
    "secure-api",
    "Privileged code can be entered past its checks",
    "Trusted code has a label, is entered elsewhere than at an entry, or an entry does not check an argument that "
    "the policy names. Its stores are not confined.",
    "harden the original with this policy",
    _STORES,
)
ONLY_CONDITIONAL = Rule(
    "only-conditional",
    "A property that must hold is conditional",
    "Nothing is broken, but the proof needs an assumption, which the finding names.",
    'harden with the policy key that the finding names, or require only "conditional"',
    tuple(Property),
)
NOT_MASKED = Rule(
    "not-masked",
    "The image is not masked",
    "A property of masking is required, and the image has no manifest that names a masking.",
    "harden with --pass instruction-masking",
    MASKING_PROPERTIES,
)
ONLY_MASKED = Rule(
    "only-masked",
    "A masked image has no other protection",
    "Masking combines with no other pass, so none of their five properties can be derived.",
    "require masked-flow instead, or harden with the default passes",
    _ALL,
)
NO_KEY = Rule(
    "no-key",
    "Masked code cannot be read without its key",
    "Nothing can be said about the code of a masked image, or its gadgets, until it is unmasked.",
    "give the key with --key, or as target.key in the policy",
    MASKING_PROPERTIES,
)
WRONG_MASK = Rule(
    "wrong-mask",
    "An edge arrives without its target's mask",
    "A branch, a call or a row of a table brings a mask that is not known, or under which its target is garbage.",
    _AGAIN,
    _MASKS,
)
RETURN_MASK = Rule(
    "return-mask",
    "A return mask may be lost",
    "A return is not proven to pair the caller's address with the caller's mask, or a mask is stored astray.",
    _AGAIN,
    _MASKS,
)
TRAP_MASK = Rule(
    "trap-mask",
    "A trap may lose the masks",
    "mtvec and emt do not belong together, or a handler does not save and restore the mask registers.",
    _AGAIN,
    _MASKS,
)
SHARED_MASK = Rule(
    "shared-mask",
    "Two instructions have the same mask",
    "An edge to one could be turned to the other, and its code would run. A mask of zero hides nothing.",
    _AGAIN,
    _MASKS,
)
NOT_SEALED = Rule(
    "not-sealed",
    "The image is not sealed",
    "Its code and data can be read and changed, and injected code can run.",
    "harden with --seal",
    _SEALS,
)
BROKEN_SEAL = Rule(
    "broken-seal",
    "A seal does not hold",
    "A block was changed or moved, or code lies in a block that may not run. The core halts when it is used.",
    _AGAIN,
    MASKING_PROPERTIES,
)
EXECUTABLE_DATA = Rule(
    "executable-data",
    "A block of data may run",
    "A block lacks the no-execute bit, and no edge leads to code in it.",
    _AGAIN,
    _SEALS,
)
NOT_CONFINED = Rule(
    "not-confined",
    "The file is no confined object",
    "Only an AArch64 object that the pass sfi has rewritten can be confined.",
    "harden the object with --policy sfi",
    SFI_PROPERTIES,
)
UNCONFINED_ACCESS = Rule(
    "unconfined-access",
    "A load or store may not carry the extension's tag",
    "With a forged tag, the extension could read or write the host's memory, or another extension's.",
    _AGAIN_CONFINE,
    SFI_PROPERTIES,
)
UNCONFINED_TRANSFER = Rule(
    "unconfined-transfer",
    "A call, jump or return may leave the extension",
    "Its target is not shown to be the extension's own code, where that expects it, or the wrapper of an import.",
    _AGAIN_CONFINE,
    SFI_PROPERTIES,
)
LOOSE_STACK = Rule(
    "loose-stack",
    "sp may leave the extension's stack",
    "No tag is checked in most accesses through sp, so it must stay within reach of the stack's red zones.",
    _AGAIN_CONFINE,
    SFI_PROPERTIES,
)
UNFIT_INSTRUCTION = Rule(
    "unfit-instruction",
    "An extension holds an instruction that it may not run",
    "It sets tags, changes the system's state, or is unknown, so it could undo the confinement.",
    _AGAIN_CONFINE,
    SFI_PROPERTIES,
)
OPEN_INTERFACE = Rule(
    "open-interface",
    "Something crosses between an extension and its host that should not",
    "A section, symbol, wrapper or table is not what the manifest describes, or not what the policy allows.",
    _AGAIN_CONFINE,
    SFI_PROPERTIES,
)

NO_MONITOR = Rule(
    "no-monitor",
    "The image does not start in casehard's monitor",
    "Reset does not lead straight to the first stage, or that, the monitor or its table is not as casehard ships it.",
    _AGAIN_BUILD,
    ENCLAVE_PROPERTIES,
)
OPEN_ENCLAVE = Rule(
    "open-enclave",
    "The kernel or an enclave can reach what is not its own",
    "Its PMP entries, or the pointers that the monitor takes from it, open another's memory, the monitor or the timer.",
    _AGAIN_BUILD,
    ENCLAVE_PROPERTIES,
)
UNMEASURED_CODE = Rule(
    "unmeasured-code",
    "Code can run that the boot did not measure",
    "Executable memory is writable, or lies outside what the report covers; or the device's key stays readable.",
    _AGAIN_BUILD,
    (Property.MEASURED_BOOT,),
)
ENCLAVE_RULES = Rule(
    "enclave-rules",
    "The monitor's table differs from the policy",
    "It has other enclaves, memory, devices, buffers or rights than `[enclaves]` gives.",
    _AGAIN_BUILD,
    ENCLAVE_PROPERTIES,
)
UNHARDENED_ENCLAVE = Rule(
    "unhardened-enclave",
    "An enclave lacks the hardening that it should have",
    "One of the five properties does not hold in it, or the monitor or another party can write its shadow stack.",
    _AGAIN_BUILD,
    (Property.HARDENED_ENCLAVES,),
)

ONLY_DOMAINS = Rule(
    "only-domains",
    "The image has domains in place of the other protections",
    "The pass domains confines what faulty tasks write. It has no shadow stack, and leaves the kernel's stores alone.",
    "harden the original with the default passes instead",
    (*_STORES, *_RETURNS, *_CONTEXT),
)
DOMAIN_RULES = Rule(
    "domain-rules",
    "The image's domains are not those of the policy",
    "It has no domains, or other tasks or services than `[domains]` lists. Only a policy can say which code is the "
    "kernel, so without one nothing is derived.",
    "give the policy with which the pass domains hardened the image",
    DOMAIN_PROPERTIES,
)
OPEN_DOMAIN = Rule(
    "open-domain",
    "A task can write what is not its own",
    "Its MPU regions, or the ranges of its exact check, open a byte outside its domains and its own frames.",
    _AGAIN_DOMAINS,
    DOMAIN_PROPERTIES,
)
UNSWITCHED_DOMAIN = Rule(
    "unswitched-domain",
    "A task may run without its own MPU settings",
    "Reset or an exception does not pass through the routines that switch them, or firmware writes the MPU or VTOR.",
    _AGAIN_DOMAINS,
    DOMAIN_PROPERTIES,
)
PRIVILEGED_TASK = Rule(
    "privileged-task",
    "A task could reach the system registers",
    "The MPU does not cover them. Code that a task can run has a privileged store, sets sp to any address, or "
    "writes a special register that selects its stack or its privilege.",
    f"list the function under domains.kernel.services, or {_AGAIN_DOMAINS}",
    DOMAIN_PROPERTIES,
)

ON_ROUTINES = (ALTERED_ROUTINE, WITHDRAWN_ROUTINE, UNKNOWN_ROUTINE)  # trusted code that is not accepted
RULES = tuple(rule for rule in list(globals().values()) if isinstance(rule, Rule))
