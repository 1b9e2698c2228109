"""Runs attention on the flash template, on every compiled device."""
