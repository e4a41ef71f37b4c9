"""A turn that an outside agent answers: what it is told, and journalling what it does."""
