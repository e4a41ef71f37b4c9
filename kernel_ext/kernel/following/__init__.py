"""Following a task under its cell, and acting on what the user sends meanwhile."""
