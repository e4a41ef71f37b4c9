"""Running agent code as IPython runs a cell, in the notebook's kernel or in a child's.

The source of this package is sent to each child's kernel. So it keeps to what Python 3.8 can run,
and imports only IPython and the other files in `delegation.kernels.child.SENT`.
"""
