"""`report`: stored results as a page, figures and tables."""
