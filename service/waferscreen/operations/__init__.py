"""Work on the stored history as a whole: replay, retraining, audits, backups and retention."""
