from tokenizer import *  # noqa: F403
