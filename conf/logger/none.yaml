# No CSV log and no W&B run. metrics.json and the report are written all the same.
