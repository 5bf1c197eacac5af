"""Where a run's money went, and what would save most of it. `report.cost_report` is the way in."""
