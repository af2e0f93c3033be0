"""From the user's files to typed Arrow tables, and their splits. It knows nothing of a store."""
