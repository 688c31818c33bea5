/* It runs at any multiple of 16, and has no variables at fixed addresses. casehard puts the table behind it. */
SECTIONS {
    .image : {
        KEEP(*(.start))
        *first_stage.o(.text* .rodata* .srodata*)
        . = ALIGN(16);
        monitor_code = .;
        *(.text* .rodata* .srodata*)
        . = ALIGN(16);
        table = .;
    }
    monitor_offset = ABSOLUTE(monitor_code) - ABSOLUTE(start);
    .variables : { *(.data* .sdata* .bss* .sbss*) }
    ASSERT(SIZEOF(.variables) == 0, "all state belongs in struct monitor")
}
