@ Goes to the register `target` if that lies in the window of pinned functions and has the label before it.
    .role call_check
    .names check_r[0-9], check_r1[01], check_ip
    .parameters base, size, label
    .clobbers ip
    .requires !armv6m
    .include "macros.inc"
    .set scratch, "ip"
    .if target == "ip"
    .set scratch, "r0"
    push {r0}
    .endif
    sub $scratch, $target, #${leading_immediate(base)}
    .set rest, base - leading_immediate(base)
    .rept 3                     @ an address takes four immediates at most
    .if rest
    sub $scratch, $scratch, #${leading_immediate(rest)}
    .set rest, rest - leading_immediate(rest)
    .endif
    .endr
    cmp $scratch, #$size
    bhs unlabelled
    ldr $scratch, [$target, #-5]  @ the word before the entry, whose address has the Thumb bit
    .if is_immediate(label)
    cmp $scratch, #$label
    .else
    eor $scratch, $scratch, #${label ^ LABEL_BASE}
    cmp $scratch, #$LABEL_BASE
    .endif
    bne unlabelled
    .if target == "ip"
    pop {r0}
    .endif
    bx $target
unlabelled:
    .if target == "ip"
    pop {r0}
    .endif
    mov ip, $target
    b lookup
