"""The thin side: magics, following work, and running approved code."""
