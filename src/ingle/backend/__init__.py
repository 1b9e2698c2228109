"""What a backend must provide, and how backends are found."""
