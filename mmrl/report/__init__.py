"""Reports: single HTML files that open offline."""
