"""Inside web frameworks and type checkers."""
