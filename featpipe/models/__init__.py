"""The front ends of Hugging Face models: `config` reads a model's settings, and `extractors` makes stages of them."""
