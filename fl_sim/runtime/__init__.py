"""The grids that carry messages between the two Flower apps: in process, or on Ray."""

GC_THRESHOLD = 20_000  # at Python's own, a fifth of importing torch goes on looking for garbage
