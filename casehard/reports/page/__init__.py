"""The HTML report: its template, styles and scripts, and the data that they show."""
