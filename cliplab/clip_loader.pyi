from clip_loader import *  # noqa: F403
