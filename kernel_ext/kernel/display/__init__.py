"""Showing tasks and cards. The widgets themselves are in `kernel_ext_widgets`."""
