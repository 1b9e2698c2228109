"""Captured graphs as files and as DOT."""
