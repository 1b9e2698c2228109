"""What differs by kind of device: memory, compiling, launching and vendor libraries."""
