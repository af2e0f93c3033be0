"""Other tools' files: importing activations into a store, and exporting them."""
