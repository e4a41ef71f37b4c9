"""Figures that a browser draws from data, in words, since there is no image to give a model."""
