"""Names and labels that must stay text."""

NAMES = ["<script>alert(1)</script>", "größe \"&amp;'", "a$b$c" + "W" * 150]
LABELS = ["$\\oops{$", "<img src=x.png>"]
