"""One reader per public layout. Each turns what it finds into mmrl's own records."""
