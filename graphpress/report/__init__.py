"""What a run tells its user: the closing text, report.html, and the tables and plot of a comparison."""
