"""What the readers of weight files share: entries, safe reads, and zip archives."""
