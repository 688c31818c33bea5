@ What follows from the memory map where the firmware has tasks.
    .equ rows, table_start + Table.ROWS
    .equ row_count, (table_end - rows) / Row.SIZE
    .equ rows_end, rows + row_count * Row.SIZE
    .equ area_floor, area_start + REACH
    .equ main_floor, main_start + REACH
    .equ above_main, main_top + REACH
    .equ to_table, table_start - records_start
