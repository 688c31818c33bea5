/* store.py defines FLASH_AT and RAM_AT. */
MEMORY { FLASH (rx) : ORIGIN = FLASH_AT, LENGTH = 64K  RAM (rw) : ORIGIN = RAM_AT, LENGTH = 16K }
ENTRY(reset)
stack_top = ORIGIN(RAM) + LENGTH(RAM);
SECTIONS {
    .text : { KEEP(*(.start)) *(.text*) } > FLASH
    .rodata : { *(.rodata* .srodata*) . = ALIGN(8); } > FLASH
    .data : ALIGN(8) { data_start = .; *(.data* .sdata*) . = ALIGN(8); data_end = .; } > RAM AT> FLASH
    data_load = LOADADDR(.data);
    .bss (NOLOAD) : { *(.bss* .sbss*) . = ALIGN(8); bss_end = .; } > RAM
}
