"""Running agent code as IPython runs a cell, in the notebook's kernel or in a child's.

The source of this package is sent to each child's kernel. So it imports only itself, IPython and
the standard library, and keeps to what Python 3.8 can run.
"""
