"""Result folders: `output.txt`, `result.json`, `trace.json` and a live log for each run."""
