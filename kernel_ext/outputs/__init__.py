"""Collecting what code puts out, and keeping outputs and images within bounds."""
