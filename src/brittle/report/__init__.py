"""Figures, pages and tables, made from stored results alone."""
