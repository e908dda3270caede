"""The Displays, which need matplotlib."""
