"""What runs in the user's kernel: magics, following tasks, and running approved code."""
