"""The turn loop, its tools and its policies. It knows no socket, SQL or widget."""
