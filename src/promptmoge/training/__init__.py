"""One trainer, and the recipes it runs."""
