"""What a Python function reads besides its arguments, and whether that has changed since it was traced.

`bytecode` lists the names that a function reads, `reach` follows them to values, and `snapshot` remembers those.
"""
