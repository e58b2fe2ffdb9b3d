"""The code of tools/on-gpu and tools/pack-for-gpu."""
