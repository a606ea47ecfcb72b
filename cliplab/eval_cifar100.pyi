from eval_cifar100 import *  # noqa: F403
