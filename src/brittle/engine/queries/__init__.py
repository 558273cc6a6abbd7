"""Runs in which the model is only asked, and every input that it sees is paid for."""
