"""A tree's two stored forms. docs/json-format.md describes both."""
