"""Running approved tool calls on the kernel's main thread."""
