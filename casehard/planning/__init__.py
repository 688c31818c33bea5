"""From a part, a program and the boot test's evidence to one frozen plan. Nothing here changes the program."""
