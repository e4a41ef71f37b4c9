"""The notebook document: reading and changing its cells, and getting answers into it."""
