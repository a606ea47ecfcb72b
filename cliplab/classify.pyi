from classify import *  # noqa: F403
