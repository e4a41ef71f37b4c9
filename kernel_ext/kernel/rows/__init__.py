"""The kernel's side of a map: turning rows into items, and answers back into rows."""
