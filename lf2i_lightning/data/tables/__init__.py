"""Tables in the field's file formats, read and written in chunks."""
