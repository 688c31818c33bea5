/* Names for violations and errors. */
#include "casehard_sfi.h"

/* ESR_ELx, in the Arm Architecture Reference Manual. */
enum { INSTRUCTION_ABORT = 0x21, DATA_ABORT = 0x25, SP_ALIGNMENT = 0x26, BRK = 0x3c, TAG_CHECK_FAULT = 0x11 };
enum { FIRST_TRAP = 0xca01, LAST_TRAP = 0xca05 };

enum casehard_sfi_cause casehard_sfi_cause_of(uint64_t esr) {
    unsigned comment = esr & 0xffff;
    switch (esr >> 26 & 0x3f) {
    case DATA_ABORT: return (esr & 0x3f) == TAG_CHECK_FAULT ? CASEHARD_SFI_TAG_FAULT : CASEHARD_SFI_MEMORY_FAULT;
    case INSTRUCTION_ABORT: return CASEHARD_SFI_MEMORY_FAULT;
    case SP_ALIGNMENT: return CASEHARD_SFI_BAD_SP;
    case BRK:
        if (comment >= FIRST_TRAP && comment <= LAST_TRAP) return CASEHARD_SFI_BAD_JUMP + (comment - FIRST_TRAP);
    }
    return CASEHARD_SFI_OTHER_FAULT;
}

const char *casehard_sfi_cause_text(enum casehard_sfi_cause cause) {
    switch (cause) {
    case CASEHARD_SFI_TAG_FAULT: return "tag fault";
    case CASEHARD_SFI_MEMORY_FAULT: return "memory fault";
    case CASEHARD_SFI_OTHER_FAULT: return "other fault";
    case CASEHARD_SFI_BAD_JUMP: return "bad jump";
    case CASEHARD_SFI_BAD_RETURN: return "bad return";
    case CASEHARD_SFI_BAD_SP: return "bad sp";
    case CASEHARD_SFI_UNWRAPPED_CALL: return "unwrapped call";
    case CASEHARD_SFI_NO_RETURN: return "no return";
    case CASEHARD_SFI_NOT_STARTED: return "not started";
    case CASEHARD_SFI_NO_THREAD: return "no thread record";
    case CASEHARD_SFI_INTERRUPTED: return "entry from an interrupt";
    case CASEHARD_SFI_NO_STACK: return "no stack";
    case CASEHARD_SFI_BAD_IMPORT: return "bad import";
    case CASEHARD_SFI_FORGED_POINTER: return "forged pointer";
    case CASEHARD_SFI_BAD_SIZE: return "bad size";
    case CASEHARD_SFI_NOT_HELD: return "memory not held";
    case CASEHARD_SFI_HELD_BY_ANOTHER: return "memory held by another";
    case CASEHARD_SFI_STEERED: return "steered pointer";
    case CASEHARD_SFI_NOT_GRANTED: return "not granted";
    case CASEHARD_SFI_TOO_MANY_GRANTS: return "too many grants";
    case CASEHARD_SFI_BAD_FREE: return "bad free";
    case CASEHARD_SFI_BAD_ALLOCATOR: return "bad allocator";
    case CASEHARD_SFI_BAD_DEVICE: return "device out of bounds";
    case CASEHARD_SFI_BAD_CALLBACK: return "bad callback";
    }
    return "unknown cause";
}

const char *casehard_sfi_error_text(enum casehard_sfi_error error) {
    switch (error) {
    case CASEHARD_SFI_OK: return "no error";
    case CASEHARD_SFI_BAD_TABLE: return "the table is not one that this runtime reads";
    case CASEHARD_SFI_NO_MTE: return "the machine has no memory tags";
    case CASEHARD_SFI_CHECKS_OFF: return "synchronous tag checks are not on at EL1";
    case CASEHARD_SFI_BAD_TRANSLATION: return "the address space is not laid out as required";
    case CASEHARD_SFI_SHARED_STACK: return "exceptions would be taken on the thread's stack";
    case CASEHARD_SFI_NO_THREAD_RECORD: return "TPIDRRO_EL0 holds no thread record";
    case CASEHARD_SFI_BAD_MEMORY: return "the extension's data is not in writable, tagged memory of the host";
    case CASEHARD_SFI_TAG_IN_USE: return "the tag is in use";
    }
    return "unknown error";
}
