import os

# The tests' matrices are small, and several processes run at once; more threads only get in each other's way.
os.environ.setdefault("OMP_NUM_THREADS", "1")
