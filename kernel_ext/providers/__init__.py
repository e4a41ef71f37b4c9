"""Model providers: the dialects, the fallback chain and the local model."""
