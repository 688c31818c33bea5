# The table for vectored mode. Every slot leads to `enter`.
    .role vectors
    .parameters slots
    .balign 256
    .slots enter, ${min(slots, 256)}
