"""One Flax transformer, tokenizers, and Hugging Face folders in both directions."""
