"""An AI agent in your Jupyter notebook whose work cannot be lost."""
