/* Included before each of CoreMark's files, whose output rtos_coremark.c collects. */
#ifndef __ASSEMBLER__
int ee_printf(const char *format, ...);
#endif
