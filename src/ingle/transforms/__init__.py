"""Functions from functions to functions, and passes that change a program's types."""
