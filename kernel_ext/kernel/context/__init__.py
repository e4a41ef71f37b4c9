"""What the model is told about the notebook: its cells, variables, files and instructions."""
