"""The edits between two trees: found, listed and replayed."""
