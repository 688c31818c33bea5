"""Names and numbers of the core registers, flags and conditions."""

IP, SP, LR, PC = 12, 13, 14, 15
NAMES = (*(f"r{number}" for number in range(12)), "ip", "sp", "lr", "pc")
LOW = range(8)  # all that most 16-bit instructions can name
NUMBERS = {name: number for number, name in enumerate(NAMES)}

# In a mask of effects, the flags follow the sixteen registers.
N, Z, C, V = (1 << position for position in range(16, 20))
FLAGS = N | Z | C | V
ARGUMENTS = 0x000F
CALLEE_SAVED = 0x0FF0

CONDITIONS = ("eq", "ne", "hs", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le", "al")
EQ, NE, HS, LO, MI, PL, VS, VC, HI, LS, GE, LT, GT, LE, ALWAYS = range(15)

SPECIAL = {
    0: "apsr", 1: "iapsr", 2: "eapsr", 3: "xpsr", 5: "ipsr", 6: "epsr", 7: "iepsr", 8: "msp", 9: "psp",
    10: "msplim", 11: "psplim", 16: "primask", 17: "basepri", 18: "basepri_max", 19: "faultmask", 20: "control",
}  # fmt: skip
MSP, PSP, CONTROL = 8, 9, 20
STACK_LIMITS = (10, 11)  # MSPLIM and PSPLIM


def flags_tested(condition: int) -> int:
    """The mask of the flags that a condition depends on."""
    return (Z, C, N, V, C | Z, N | V, N | V | Z, 0)[condition >> 1]


def register_list(registers: tuple[int, ...] | list[int]) -> str:
    return "{" + ", ".join(NAMES[register] for register in sorted(registers)) + "}"
