"""The null distributions that calibrators return and procedures save."""
