"""The protections, each a set of patches on the lifted program, and the driver that plans, patches and links.

Start at `driver.py`. `thumb/steps.py` and `riscv/steps.py` list the patches that each function gets, in order.
Returns are protected by `protect_returns`, in `thumb/shadow_stack.py` and `riscv/shadow_stack.py`.
"""
