"""The choices for a GPU: cuBLAS or tiles in shared memory, blocks, and the threads of a block."""
