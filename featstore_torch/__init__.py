"""The torch code that encoders and probes share. None of it is public.

It stands apart because `featstore` never imports torch.
"""
