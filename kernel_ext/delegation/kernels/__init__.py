"""The children's Jupyter kernels: on this machine, behind a kernelspec, or on a server."""
