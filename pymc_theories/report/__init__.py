"""A report as HTML, Markdown or LaTeX, and single tables as the last two."""
