"""A simulator of the Ascend 910B's vector cores, which runs what Huawei's compiler produced.

Huawei's are the tiles, the addresses, the flags, and the device library that turns each call into instructions. Ours
are the meaning of those instructions and the rules for races. They were read from the library's use of them, and never
compared with a device. Each instruction rounds correctly, which a device's may not.

| File | Its job |
|---|---|
| `kernel.py` | Launches lowered kernels on arrays |
| `parser.py`, `interpreter.py` | Run the module's loops and address arithmetic |
| `library.py` | Runs the device library on the host, and passes each instruction on |
| `core.py`, `vectors.py` | The instructions |
| `memory.py` | The unified buffer (UB) and global memory (GM), with the checks on each access |
"""
