"""Whether anything changed between two samples."""
