"""What a run tells its user: result.json, the closing table and report.html."""
