"""Work on the stored history as a whole: retraining, audits, backups and retention."""
