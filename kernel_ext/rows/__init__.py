"""Maps: one tool-free request for each of many items, with every answer kept."""
