"""Hugging Face models: their files, their tokenizers and their hidden states."""
