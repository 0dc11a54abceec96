"""What the host adds to kernels: a first call, and a launch through the C API."""
