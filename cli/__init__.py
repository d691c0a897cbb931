"""The `keras-cooc` command: parse, call the library, print."""
