"""Only a running kernel of release 0.1.0 imports this name, and is told to restart."""

import kernel_ext.system.upgrade  # noqa: F401
