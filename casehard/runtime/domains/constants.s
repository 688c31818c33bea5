@ What `install` loads with one instruction.
constants:
    .word domain_steps
    .word domain_rows+$header_size
    .word $first_step
    .word $floor
