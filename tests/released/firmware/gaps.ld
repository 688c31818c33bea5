/* As board.ld, but the first segment also holds the program headers, and gaps lie between its sections. */
MEMORY { FLASH (rx) : ORIGIN = FLASH_AT + 0x400, LENGTH = 63K  RAM (rw) : ORIGIN = RAM_AT, LENGTH = 16K }
ENTRY(reset)
stack_top = ORIGIN(RAM) + LENGTH(RAM);
PHDRS { code PT_LOAD PHDRS; data PT_LOAD; }
SECTIONS {
    .start : { KEEP(*(.start)) } > FLASH :code
    .text : ALIGN(256) { *(.text*) } > FLASH
    .rodata : ALIGN(128) { *(.rodata* .srodata*) . = ALIGN(8); } > FLASH
    .data : ALIGN(8) { data_start = .; *(.data* .sdata*) . = ALIGN(8); data_end = .; } > RAM AT> FLASH :data
    data_load = LOADADDR(.data);
    .bss (NOLOAD) : { *(.bss* .sbss*) . = ALIGN(8); bss_end = .; } > RAM
}
